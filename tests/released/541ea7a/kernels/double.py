def forward(x):
    return (2 * x).clamp(max=1000)
