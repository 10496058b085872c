// cuBLASLt's matrices are column-major, so it is asked for the transpose of the output, as b' times a'.

#include "runnel/cuda/blas.h"

#include <cublasLt.h>

#include "runnel/cuda/epilogue.h"

namespace runnel::cuda {
namespace {

// What NVIDIA recommends for Hopper. A step takes only as much as its algorithm asks for.
constexpr uint64_t max_workspace_bytes = 32 << 20;

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) cuda::check(cudaErrorMemoryAllocation, action);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) throw Unimplemented("cuBLASLt cannot {}", action);
  throw Internal("cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

cudaDataType data_type(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::float32: return CUDA_R_32F;
    case DType::float64: return CUDA_R_64F;
    case DType::float16: return CUDA_R_16F;
    case DType::bfloat16: return CUDA_R_16BF;
    default: throw Unimplemented("a GPU has no product of {}", dtype);
  }
  // clang-format on
}

template <class Set, class Object, class Attribute, class T>
void set(Set setter, Object* object, Attribute attribute, const T& value) {
  check(setter(object, attribute, static_cast<const void*>(&value), sizeof(T)), "describe a product");
}

cublasLtMatrixLayoutOpaque_t layout_of(const MatMul& product, int64_t rows, int64_t columns, int64_t stride) {
  cublasLtMatrixLayoutOpaque_t layout{};
  check(cublasLtMatrixLayoutInit(&layout, data_type(product.dtype), columns, rows, columns), "describe a matrix");
  set(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<int32_t>(product.batch.size()));
  set(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
  return layout;
}

/// The library's Relu turns a NaN into zero, so it is given only epilogues with none.
bool is_fusable(const Epilogue& epilogue) {
  return !epilogue.scale && !epilogue.gate && epilogue.activation == Epilogue::Activation::none;
}

struct Call {
  Call(const MatMul& product, bool allow_tf32)
      : is_double(product.dtype == DType::float64),
        has_bias(product.epilogue.bias),
        has_residual(product.epilogue.residual) {
    const auto [m, n, k] = std::tuple(product.m, product.n, product.k);
    if (std::max({m, n, k, product.batch.size()}) > INT32_MAX) throw Unimplemented("the product is too large");
    const bool is_tf32 = allow_tf32 && product.dtype == DType::float32;
    const cublasComputeType_t single = is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(cublasLtMatmulDescInit(&operation, is_double ? CUBLAS_COMPUTE_64F : single,
                                 is_double ? CUDA_R_64F : CUDA_R_32F),
          "describe a product");
    const auto transposition = [](bool is_transposed) { return is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    set(cublasLtMatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_TRANSA, transposition(product.transpose_b));
    set(cublasLtMatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_TRANSB, transposition(product.transpose_a));
    if (has_bias)
      set(cublasLtMatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    a = layout_of(product, product.transpose_a ? k : m, product.transpose_a ? m : k,
                  batch_stride(product.batch, product.a_batch_strides));
    b = layout_of(product, product.transpose_b ? n : k, product.transpose_b ? k : n,
                  batch_stride(product.batch, product.b_batch_strides));
    output = layout_of(product, m, n, m * n);
  }

  void choose_algorithm(cublasLtHandle_t handle) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference), "describe a product");
    set(cublasLtMatmulPreferenceSetAttribute, &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        max_workspace_bytes);
    // Partial sums keep their precision, and are added in a fixed order.
    set(cublasLtMatmulPreferenceSetAttribute, &preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    int found = 0;
    check(cublasLtMatmulAlgoGetHeuristic(handle, &operation, &b, &a, &output, &output, &preference, 1, &choice, &found),
          "plan a product");
    if (found == 0) throw Unimplemented("cuBLASLt has no algorithm for the product");
  }

  /// It is called on a copy, since the bias's address goes into the description.
  void run(cublasLtHandle_t handle, cudaStream_t stream, const StepArgs& args) {
    if (has_bias) set(cublasLtMatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.inputs[2]);
    check(cublasLtMatmul(handle, &operation, unit_factor(is_double, true), args.inputs[1], &b, args.inputs[0], &a,
                         unit_factor(is_double, has_residual), has_residual ? args.inputs.back() : args.outputs[0],
                         &output, args.outputs[0], &output, &choice.algo, args.scratch, choice.workspaceSize, stream),
          "multiply");
  }

  bool is_double;
  bool has_bias;
  bool has_residual;
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{};
  cublasLtMatrixLayoutOpaque_t b{};
  cublasLtMatrixLayoutOpaque_t output{};
  cublasLtMatmulHeuristicResult_t choice{};
};

}  // namespace

int64_t batch_stride(const Shape& batch, const Dims& strides) {
  std::optional<int64_t> stride;
  int64_t inner = 1;
  for (int axis = batch.rank(); axis-- > 0; inner *= batch[axis]) {
    if (batch[axis] == 1) continue;
    if (!stride) stride = strides[axis];
    if (strides[axis] != *stride * inner) throw Unimplemented("a GPU cannot broadcast along part of a batch");
  }
  return stride.value_or(0);
}

std::shared_ptr<cublasLtContext> Blas::handle() {
  const std::scoped_lock lock(mutex_);
  if (!handle_) {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle), "start");
    handle_ = share(handle, cublasLtDestroy);
  }
  return handle_;
}

Step Blas::prepare(const MatMul& product) {
  if (!is_empty(product.epilogue) && (!is_fusable(product.epilogue) || product.batch.size() > 1)) {
    MatMul bare = product;
    bare.epilogue = {};
    return with_epilogue(prepare(bare), product.epilogue, product.batch.size() * product.m, product.n, queue_);
  }
  Call call(product, allow_tf32_);
  call.choose_algorithm(handle().get());
  return {.run = [call, handle = handle(),
                  stream = queue_.stream](const StepArgs& args) { Call(call).run(handle.get(), stream, args); },
          .scratch_bytes = call.choice.workspaceSize};
}

}  // namespace runnel::cuda
