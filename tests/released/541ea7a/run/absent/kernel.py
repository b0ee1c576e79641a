import absent_package


def forward(x):
    return 3 * x
