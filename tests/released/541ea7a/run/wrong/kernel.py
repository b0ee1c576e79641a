def forward(x):
    return 3 * x
