# One image for both roles. From the checkout's root: docker build -f config/Dockerfile -t kernq .
# For CUDA jobs, BASE has to bring NVRTC and CUDA's headers: see docs/kubernetes.md.
ARG BASE=debian:bookworm-slim

FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p kernq

FROM $BASE
# NVIDIA's runtime mounts the OpenCL driver, but not the file that names it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates ocl-icd-libopencl1 pocl-opencl-icd \
    && rm -rf /var/lib/apt/lists/* \
    && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd \
    && useradd --uid 7410 --user-group --create-home --home-dir /var/lib/kernq kernq
COPY --from=build /src/target/release/kernq /usr/local/bin/
USER 7410:7410
EXPOSE 7410
ENTRYPOINT ["kernq"]
