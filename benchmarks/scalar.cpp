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

extern "C" void convolution(const float* x, const float* w, float* y, int n) {
    constexpr int CHANNELS = 16;
    for (int out = 0; out < CHANNELS; ++out)
        for (int row = 0; row < n; ++row)
            for (int column = 0; column < n; ++column) {
                float sum = 0;
                for (int in = 0; in < CHANNELS; ++in)
                    for (int down = 0; down < 3; ++down)
                        for (int across = 0; across < 3; ++across)
                            if (const int r = row + down - 1, c = column + across - 1; r >= 0 && r < n && c >= 0 && c < n)
                                sum += x[(in * n + r) * n + c] * w[((out * CHANNELS + in) * 3 + down) * 3 + across];
                y[(out * n + row) * n + column] = sum;
            }
}

extern "C" void add(const float* a, const float* b, float* y, int n) {
    for (int i = 0; i < n; ++i) y[i] = a[i] + b[i];
}
