// What a careful host program reaches on small GPU work. Prints one JSON object of rates per second.
// peers.rs builds and runs it.
#include <chrono>
#include <cstdio>
#include <vector>
__global__ void saxpy(float a, const float *x, float *y) { int i = blockIdx.x * 256 + threadIdx.x; y[i] += a * x[i]; }
__global__ void bump(int *c) { ++*c; }
__global__ void walk(unsigned *out, unsigned seed) {
    unsigned s = seed + threadIdx.x;
    for (int i = 0; i < 200000; i++) s = s * 1664525u + (s >> 7) + 1013904223u;
    out[threadIdx.x] = s;
}
template <class F> double seconds(F work) {
    auto start = std::chrono::steady_clock::now();
    work();
    cudaDeviceSynchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}
int main() {
    const int N = 100000, BATCH = 1000, BYTES = 4096;
    float *x, *y, *host; int *c; unsigned *out;
    cudaMalloc(&x, BYTES); cudaMalloc(&y, BYTES * BATCH); cudaMalloc(&c, 4); cudaMalloc(&out, 1024 * 128);
    cudaMallocHost(&host, BYTES * BATCH);
    std::vector<cudaStream_t> s(128);
    for (auto &stream : s) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    seconds([&] { saxpy<<<4, 256>>>(1, x, y); bump<<<1, 1>>>(c); walk<<<1, 256>>>(out, 0); });
    double waiting = seconds([&] { for (int k = 0; k < N; k++) {
        cudaMemsetAsync(y, 0, BYTES, s[0]); saxpy<<<4, 256, 0, s[0]>>>(k, x, y);
        cudaMemcpyAsync(host, y, BYTES, cudaMemcpyDeviceToHost, s[0]); cudaStreamSynchronize(s[0]); } });
    double batched = seconds([&] { for (int b = 0; b < N / BATCH; b++) {
        cudaMemsetAsync(y, 0, BYTES * BATCH, s[0]);
        for (int k = 0; k < BATCH; k++) saxpy<<<4, 256, 0, s[0]>>>(k, x, y + k * 1024);
        cudaMemcpyAsync(host, y, BYTES * BATCH, cudaMemcpyDeviceToHost, s[0]); cudaStreamSynchronize(s[0]); } });
    double launches = seconds([&] { for (int k = 0; k < N; k++) bump<<<1, 1, 0, s[0]>>>(c); });
    cudaGraph_t graph; cudaGraphExec_t exec;
    cudaStreamBeginCapture(s[0], cudaStreamCaptureModeGlobal);
    for (int k = 0; k < BATCH; k++) bump<<<1, 1, 0, s[0]>>>(c);
    cudaStreamEndCapture(s[0], &graph); cudaGraphInstantiate(&exec, graph, 0);
    double graphed = seconds([&] { for (int b = 0; b < N / BATCH; b++) cudaGraphLaunch(exec, s[0]); });
    double in_turn = seconds([&] { for (int k = 0; k < 500; k++) walk<<<1, 256, 0, s[0]>>>(out, k); });
    double side_by_side = seconds([&] { for (int k = 0; k < 20000; k++) walk<<<1, 256, 0, s[k % 128]>>>(out + k % 128 * 256, k); });
    char *large; const size_t LARGE = 256 << 20;
    cudaMalloc(&large, LARGE);
    double filled = seconds([&] { for (int k = 0; k < 100; k++) cudaMemsetAsync(large, k, LARGE, s[0]); });
    printf("{\"fill_bytes\": %.0f, ", 100 * LARGE / filled);
    printf("\"sweep_waiting\": %.0f, \"sweep_batched\": %.0f, \"launches\": %.0f, \"launches_graph\": %.0f, \"narrow_in_turn\": %.0f, \"narrow_streams\": %.0f, \"error\": %d}\n",
           N / waiting, N / batched, N / launches, N / graphed, 500 / in_turn, 20000 / side_by_side, cudaGetLastError());
}
