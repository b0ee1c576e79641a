// Plain loops, built with -O2 and no vectorisation.
#include <cmath>

extern "C" void matmul(const float* a, const float* b, float* c, int n) {
    for (int row = 0; row < n; ++row)
        for (int column = 0; column < n; ++column) {
            float sum = 0;
            for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
            c[row * n + column] = sum;
        }
}

extern "C" void softmax(const float* x, float* y, int rows, int n) {
    for (; rows--; x += n, y += n) {
        float peak = -INFINITY, sum = 0;
        for (int i = 0; i < n; ++i) peak = x[i] > peak ? x[i] : peak;
        for (int i = 0; i < n; ++i) sum += y[i] = expf(x[i] - peak);
        for (int i = 0; i < n; ++i) y[i] /= sum;
    }
}
