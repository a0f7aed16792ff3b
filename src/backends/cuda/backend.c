// Finds a GPU, picks its kernels, opens and closes the backend, and turns CUDA's statuses into errors.
#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/gpu.h"
#include "backends/cuda_module.h"
#include "base/numbers.h"
#include "base/os.h"

enum { OLDEST_MAJOR = 8, HOPPER_MAJOR = 9 };

// The first drivers for CUDA 12 and 13. Within one major version, a driver also runs what later toolkits build.
#if CUDART_VERSION < 13000
#define NEEDED_DRIVER "NVIDIA driver 525 or later (for CUDA 12)"
#elif CUDART_VERSION < 14000
#define NEEDED_DRIVER "NVIDIA driver 580 or later (for CUDA 13)"
#else
#define NEEDED_DRIVER "an NVIDIA driver for the CUDA version that built it"
#endif

// What to do about a driver that gives this status, as the end of a message.
static const char *driver_advice(cudaError_t status) {
    switch (status) {
    case cudaErrorInsufficientDriver:
        return "; this build needs " NEEDED_DRIVER;
    case cudaErrorSystemDriverMismatch:
        return "; the driver's library and its kernel module differ, as after an update without a reboot";
    case cudaErrorNoDevice:
        return getenv("CUDA_VISIBLE_DEVICES") ? "; CUDA_VISIBLE_DEVICES is set, and may hide the GPU" : "";
    default:
        return "";
    }
}

bool gpu_check(struct gpu *gpu, cudaError_t status, const char *action, struct error *error) {
    if (status == cudaSuccess) {
        return true;
    }
    // Nothing may be reused or freed while queued work could still touch it. A poisoned context fails every call, so
    // a second drain, after the error has been cleared, tells the two kinds apart.
    cudaStreamSynchronize(gpu->stream);
    cudaGetLastError();
    const cudaError_t drained = cudaStreamSynchronize(gpu->stream);
    if (drained == cudaSuccess) {
        return FAIL(error, status == cudaErrorMemoryAllocation ? ERROR_MEMORY : ERROR_INTERNAL, "cuda:%d: %s: %s",
                    gpu->index, action, cudaGetErrorString(status));
    }
    const bool differs = drained != status;
    return FAIL(error, ERROR_UNAVAILABLE, "cuda:%d: %s: %s%s%s; the GPU is lost until the process is restarted",
                gpu->index, action, cudaGetErrorString(status), differs ? "; then, draining its work: " : "",
                differs ? cudaGetErrorString(drained) : "");
}

bool gpu_enter(struct gpu *gpu, struct error *error) {
    return gpu_check(gpu, cudaSetDevice(gpu->index), "selecting it", error);
}

static bool find_gpus(unsigned *count, char *driver, size_t driver_size, struct error *error) {
    int version = 0;
    int found = 0;
    cudaDriverGetVersion(&version);
    if (version == 0) {
        return FAIL(error, ERROR_UNAVAILABLE, "%s",
                    os_has_nvidia_card("")
                        ? "there is an NVIDIA GPU, but its driver's libcuda.so.1 does not load: install " NEEDED_DRIVER
                          ", and give a container the GPU, as Docker's gpus option does"
                        : "no NVIDIA driver is installed");
    }
    snprintf(driver, driver_size, "for CUDA %d.%d (the module was built with %d.%d)", version / 1000,
             version % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    const cudaError_t status = cudaGetDeviceCount(&found);
    if (status != cudaSuccess) {
        return FAIL(error, ERROR_UNAVAILABLE, "the NVIDIA driver %s says: %s%s", driver, cudaGetErrorString(status),
                    driver_advice(status));
    }
    *count = (unsigned)found;
    return true;
}

// The first use of a kernel makes the driver look in the module for code that this GPU can run.
static bool find_code(struct gpu *gpu, const struct cudaDeviceProp *properties, struct error *error) {
    const cudaError_t status = query_overlap(&gpu->can_overlap);
    if (status != cudaErrorNoKernelImageForDevice && status != cudaErrorInvalidDeviceFunction &&
        status != cudaErrorUnsupportedPtxVersion) {
        return gpu_check(gpu, status, "loading the kernels", error);
    }
    cudaGetLastError();
    if (status == cudaErrorUnsupportedPtxVersion) {
        return FAIL(error, ERROR_UNAVAILABLE,
                    "cuda:%d (%s) needs the driver to compile the kernels, which takes an NVIDIA driver for CUDA %d.%d "
                    "or later",
                    gpu->index, properties->name, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    }
    return FAIL(error, ERROR_UNAVAILABLE,
                "cuda:%d (%s) has compute capability %d.%d, for which this build has no kernels: build with sm_%d%d "
                "among ONEPASS_CUDA_TARGETS",
                gpu->index, properties->name, properties->major, properties->minor, properties->major,
                properties->minor);
}

static bool check_options(const struct backend_options *options, struct error *error) {
    if (options->precision == PRECISION_F32 || options->precision == PRECISION_INT8) {
        return FAIL(error, ERROR_USAGE, "precision %s runs on the CPU only",
                    options->precision == PRECISION_F32 ? "f32" : "int8");
    }
    if (options->isa && strcmp(options->isa, "hopper") != 0 && strcmp(options->isa, "portable") != 0) {
        return FAIL(error, ERROR_USAGE, "a GPU has no instruction set %s (hopper, portable)", options->isa);
    }
    unsigned count;
    char driver[128];
    if (!find_gpus(&count, driver, sizeof driver, error)) {
        return false;
    }
    return options->device_index < count ||
           FAIL(error, ERROR_USAGE, "there is no cuda:%u; the driver shows %u GPU(s)", options->device_index, count);
}

static bool choose_kernels(struct gpu *gpu, const struct backend_options *options, struct error *error) {
    const char *isa = options->isa;
    const bool is_fp8 = options->precision == PRECISION_FP8;
    struct cudaDeviceProp properties;
    if (!gpu_check(gpu, cudaGetDeviceProperties(&properties, gpu->index), "reading its properties", error)) {
        return false;
    }
    const bool is_hopper = properties.major == HOPPER_MAJOR;
    const bool use_hopper = isa ? strcmp(isa, "hopper") == 0 : is_hopper;
    if (properties.major < OLDEST_MAJOR || (use_hopper && !is_hopper)) {
        return FAIL(error, ERROR_USAGE, "cuda:%d (%s) has compute capability %d.%d, and the %s kernels need %s",
                    gpu->index, properties.name, properties.major, properties.minor, use_hopper ? "hopper" : "GPU",
                    use_hopper ? "9.0" : "8.0 or later");
    }
    if (is_fp8 && !use_hopper) {
        return FAIL(error, ERROR_USAGE, "precision fp8 needs the hopper kernels, and so an H100 or an H200");
    }
    gpu->multiprocessors = (unsigned)properties.multiProcessorCount;
    // At width 1,024, this gives each multiprocessor two large tiles of the smallest GEMM. A cluster takes two tiles
    // above one another, so an odd row of tiles would cost a further wave.
    enum { TOKENS_PER_MULTIPROCESSOR = 32, CLUSTER_ROWS = 256 };
    gpu->base.full_pass_tokens =
        (uint32_t)max_size((size_t)TOKENS_PER_MULTIPROCESSOR * gpu->multiprocessors / CLUSTER_ROWS, 1) * CLUSTER_ROWS;
    const size_t half_shared = properties.sharedMemPerMultiprocessor / 2;
    gpu->lone_shared_bytes = half_shared <= properties.sharedMemPerBlockOptin ? (unsigned)half_shared : 0;
    gpu->uses_hopper = use_hopper;
    gpu->tilings[OPERANDS_FP16] = use_hopper ? hopper_fp16_tilings() : portable_fp16_tilings();
    gpu->tilings[OPERANDS_BF16] = use_hopper ? hopper_bf16_tilings() : portable_bf16_tilings();
    gpu->tilings[OPERANDS_FP8] = is_fp8 ? hopper_fp8_tilings() : (struct tiling_set){0};
    gpu->choose_tiling = gpu_fastest_tiling;
    gpu_describe_memory(gpu, &properties);
    snprintf(gpu->base.description, sizeof gpu->base.description, "cuda:%d (%.100s, %s)", gpu->index, properties.name,
             is_fp8       ? "hopper, fp8"
             : use_hopper ? "hopper"
                          : "portable");
    return find_code(gpu, &properties, error);
}

static cudaError_t load_tilings(const struct gpu *gpu, struct tiling_set set) {
    cudaError_t status = cudaSuccess;
    for (size_t i = 0; i < set.count && status == cudaSuccess; i++) {
        status = set.tilings[i].init(gpu->lone_shared_bytes);
    }
    return status;
}

bool gpu_load_quantized_kernels(struct gpu *gpu, enum weight_format format, struct error *error) {
    if (format == WEIGHTS_DEFAULT || gpu->quantized_tilings[format].count > 0) {
        return true;
    }
    const struct tiling_set set =
        gpu->uses_hopper ? hopper_quantized_tilings(format) : portable_quantized_tilings(format);
    if (!gpu_check(gpu, load_tilings(gpu, set), "loading the kernels", error)) {
        return false;
    }
    gpu->quantized_tilings[format] = set;
    return true;
}

// Loads all other kernels now. CUDA would otherwise load each during some request.
static cudaError_t load_kernels(const struct gpu *gpu) {
    cudaError_t (*const inits[])(void) = {
        rows_init, images_init, lora_init, fp8_init, patch_attention_init, paged_attention_init, convolution_init};
    cudaError_t status = delta_init(gpu->lone_shared_bytes);
    status = status == cudaSuccess ? attention_init(gpu->lone_shared_bytes) : status;
    for (size_t i = 0; i < COUNT_OF(inits) && status == cudaSuccess; i++) {
        status = inits[i]();
    }
    cudaError_t (*const hopper_inits[])(void) = {hopper_attention_init, hopper_paged_attention_init, hopper_delta_init};
    for (size_t i = 0; gpu->uses_hopper && i < COUNT_OF(hopper_inits) && status == cudaSuccess; i++) {
        status = hopper_inits[i]();
    }
    for (size_t type = 0; type < COUNT_OF(gpu->tilings) && status == cudaSuccess; type++) {
        status = load_tilings(gpu, gpu->tilings[type]);
    }
    return status;
}

static void close_gpu(struct backend *backend) {
    struct gpu *gpu = gpu_of(backend);
    cudaSetDevice(gpu->index);
    if (gpu->stream) {
        cudaStreamSynchronize(gpu->stream);
        gpu_close_passes(gpu);
        cudaStreamDestroy(gpu->stream);
    }
    for (const struct allocation *allocation = gpu->allocations; allocation; allocation = allocation->older) {
        (allocation->is_on_host ? cudaFreeHost : cudaFree)(allocation->memory);
    }
    cudaFreeHost(backend->staging);
    arena_free(&gpu->arena);
    free(gpu);
}

struct backend *gpu_open(const struct backend_options *options, struct error *error) {
    if (!check_options(options, error)) {
        return NULL;
    }
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    gpu->index = (int)options->device_index;
    gpu->ops.close = close_gpu;
    gpu_add_memory_ops(&gpu->ops);
    gpu_add_linear_ops(&gpu->ops);
    gpu_add_mixer_ops(&gpu->ops);
    gpu_add_image_ops(&gpu->ops);
    gpu_add_pass_ops(&gpu->ops);
    gpu_add_operations(&gpu->ops);
    gpu->base = (struct backend){
        .ops = &gpu->ops,
        .abilities = {HEAD_SIZE / 2, HEAD_SIZE, HEAD_SIZE / 2, MAX_PATCH_HEAD_SIZE, BLOCK_COLUMNS},
        .capacity = options->capacity,
        .pipeline_depth = GPU_PIPELINE_DEPTH,
    };
    if (!gpu_enter(gpu, error) || !choose_kernels(gpu, options, error) ||
        !gpu_check(gpu, load_kernels(gpu), "loading the kernels", error) ||
        !gpu_check(gpu, cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), "making a stream", error) ||
        !gpu_open_passes(gpu, error)) {
        close_gpu(&gpu->base);
        return NULL;
    }
    return &gpu->base;
}

__attribute__((visibility("default")))
const struct cuda_module onepass_cuda_module = {BACKEND_ABI, gpu_open, find_gpus};
