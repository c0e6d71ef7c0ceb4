//! A batch scheduler for OpenCL and CUDA kernels on mixed hardware.
