// Keeps the GPU busy for a set time, and returns how long it really was.
__global__ void spin(unsigned long long *spun, unsigned long long nanoseconds)
{
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
    *spun = now - start;
}
