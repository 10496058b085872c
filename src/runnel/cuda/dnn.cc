// cuDNN wants its filters with the output channels first, and the same padding on both sides of an axis. Copies before
// or after the call make up for each.

#include "runnel/cuda/dnn.h"

#include <cudnn.h>

#include <algorithm>
#include <array>

#include "runnel/base/memory.h"
#include "runnel/compute/device.h"
#include "runnel/compute/window/geometry.h"
#include "runnel/cuda/epilogue.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

using Pass = Conv::Pass;

constexpr size_t max_workspace_bytes = size_t{1} << 30;

void check(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) cuda::check(cudaErrorMemoryAllocation, action);
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) throw Unimplemented("cuDNN cannot {}", action);
  throw Internal("cuDNN could not {}: {}", action, cudnnGetErrorString(status));
}

cudnnDataType_t data_type(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::float32: return CUDNN_DATA_FLOAT;
    case DType::float64: return CUDNN_DATA_DOUBLE;
    case DType::float16: return CUDNN_DATA_HALF;
    case DType::bfloat16: return CUDNN_DATA_BFLOAT16;
    default: throw Unimplemented("a GPU has no convolution of {}", dtype);
  }
  // clang-format on
}

template <class Descriptor>
std::shared_ptr<Descriptor> create(cudnnStatus_t (*make)(Descriptor**), cudnnStatus_t (*destroy)(Descriptor*)) {
  Descriptor* descriptor = nullptr;
  check(make(&descriptor), "describe a convolution");
  return share(descriptor, destroy);
}

/// The first of the library's suggestions that gives the same result each time, at the precision that was asked for.
template <class Suggestion, class Suggest>
Suggestion first_usable(bool needs_fma, const Suggest& suggest) {
  std::array<Suggestion, 16> suggestions{};
  int count = 0;
  check(suggest(static_cast<int>(suggestions.size()), &count, suggestions.data()), "plan a convolution");
  for (const Suggestion& suggestion : std::span(suggestions).first(count)) {
    if (suggestion.status == CUDNN_STATUS_SUCCESS && suggestion.determinism == CUDNN_DETERMINISTIC &&
        suggestion.memory <= max_workspace_bytes &&
        (!needs_fma || suggestion.mathType != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION)) {
      return suggestion;
    }
  }
  throw Unimplemented("cuDNN has no algorithm for the convolution");
}

class Call {
 public:
  Call(const Conv& conv, bool allow_tf32, cudnnHandle_t handle)
      : pass_(conv.pass),
        is_double_(conv.dtype == DType::float64),
        needs_fma_(conv.dtype == DType::float32 && !allow_tf32) {
    const WindowAxis& depth = conv.window[0];
    const bool is_flat = depth.input == 1 && depth.output == 1 && depth.size == 1;
    const auto sizes = [&](std::initializer_list<int64_t> leading, int64_t WindowAxis::* field) {
      std::vector<int> list(leading.begin(), leading.end());
      for (const WindowAxis& axis : std::span(conv.window).subspan(is_flat ? 1 : 0))
        list.push_back(static_cast<int>(axis.*field));
      return list;
    };
    const int rank = is_flat ? 4 : 5;
    const cudnnDataType_t type = data_type(conv.dtype);
    constexpr std::string_view action = "describe a convolution";
    check(cudnnSetTensorNdDescriptorEx(x_.get(), CUDNN_TENSOR_NHWC, type, rank,
                                       sizes({conv.batch, conv.input_channels}, &WindowAxis::input).data()),
          action);
    check(cudnnSetTensorNdDescriptorEx(y_.get(), CUDNN_TENSOR_NHWC, type, rank,
                                       sizes({conv.batch, conv.output_channels}, &WindowAxis::output).data()),
          action);
    check(cudnnSetFilterNdDescriptor(
              filter_.get(), type, CUDNN_TENSOR_NHWC, rank,
              sizes({conv.output_channels, conv.input_channels / conv.groups}, &WindowAxis::size).data()),
          action);
    check(
        cudnnSetConvolutionNdDescriptor(conv_.get(), rank - 2, sizes({}, &WindowAxis::pad_before).data(),
                                        sizes({}, &WindowAxis::stride).data(), sizes({}, &WindowAxis::dilation).data(),
                                        CUDNN_CROSS_CORRELATION, is_double_ ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
        action);
    check(cudnnSetConvolutionGroupCount(conv_.get(), static_cast<int>(conv.groups)), action);
    check(cudnnSetConvolutionMathType(conv_.get(), needs_fma_ ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH), action);
    choose_algorithm(handle);
  }

  size_t workspace_bytes() const { return workspace_bytes_; }

  void run(cudnnHandle_t handle, const StepArgs& args) const {
    const void* one = unit_factor(is_double_, true);
    const void* zero = unit_factor(is_double_, false);
    const void* first = args.inputs[0];
    const void* second = args.inputs[1];
    if (pass_ == Pass::forward) {
      check(cudnnConvolutionForward(handle, one, x_.get(), first, filter_.get(), second, conv_.get(),
                                    static_cast<cudnnConvolutionFwdAlgo_t>(algorithm_), args.scratch, workspace_bytes_,
                                    zero, y_.get(), args.outputs[0]),
            "convolve");
    } else if (pass_ == Pass::input_gradient) {
      check(cudnnConvolutionBackwardData(handle, one, filter_.get(), second, y_.get(), first, conv_.get(),
                                         static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm_), args.scratch,
                                         workspace_bytes_, zero, x_.get(), args.outputs[0]),
            "convolve");
    } else {
      check(cudnnConvolutionBackwardFilter(handle, one, x_.get(), first, y_.get(), second, conv_.get(),
                                           static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm_), args.scratch,
                                           workspace_bytes_, zero, filter_.get(), args.outputs[0]),
            "convolve");
    }
  }

 private:
  template <class Suggestion, class Suggest, class Measure, class A, class B, class C>
  void choose(cudnnHandle_t handle, Suggest suggest, Measure measure, A* a, B* b, C* result) {
    const auto choice = first_usable<Suggestion>(needs_fma_, [&](int most, int* count, Suggestion* suggestions) {
      return suggest(handle, a, b, conv_.get(), result, most, count, suggestions);
    });
    algorithm_ = choice.algo;
    if (!needs_fma_) check(cudnnSetConvolutionMathType(conv_.get(), choice.mathType), "plan a convolution");
    check(measure(handle, a, b, conv_.get(), result, choice.algo, &workspace_bytes_), "plan a convolution");
  }

  void choose_algorithm(cudnnHandle_t handle) {
    if (pass_ == Pass::forward) {
      choose<cudnnConvolutionFwdAlgoPerf_t>(handle, cudnnGetConvolutionForwardAlgorithm_v7,
                                            cudnnGetConvolutionForwardWorkspaceSize, x_.get(), filter_.get(), y_.get());
    } else if (pass_ == Pass::input_gradient) {
      choose<cudnnConvolutionBwdDataAlgoPerf_t>(handle, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                cudnnGetConvolutionBackwardDataWorkspaceSize, filter_.get(), y_.get(),
                                                x_.get());
    } else {
      choose<cudnnConvolutionBwdFilterAlgoPerf_t>(handle, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                  cudnnGetConvolutionBackwardFilterWorkspaceSize, x_.get(), y_.get(),
                                                  filter_.get());
    }
  }

  Pass pass_;
  bool is_double_;
  bool needs_fma_;
  std::shared_ptr<cudnnTensorStruct> x_ = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnTensorStruct> y_ = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnFilterStruct> filter_ = create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> conv_ =
      create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  int algorithm_ = 0;
  size_t workspace_bytes_ = 0;
};

/// `step`, with one of its inputs first put through `convert`, which gives `bytes`.
Step converting_input(const Step& step, size_t input, const Step& convert, size_t bytes) {
  bytes = round_up(bytes, device_alignment);
  const auto run = [=](const StepArgs& args) {
    run_with(convert, args, args.inputs.subspan(input, 1), std::array<void*, 1>{args.scratch}, bytes);
    std::array<const void*, 2> inputs{args.inputs[0], args.inputs[1]};
    inputs[input] = args.scratch;
    run_with(step, args, inputs, args.outputs, bytes);
  };
  return {.run = run, .scratch_bytes = bytes + step.scratch_bytes};
}

/// `step`, whose output of `bytes` is then put through `convert`.
Step converting_output(const Step& step, const Step& convert, size_t bytes) {
  bytes = round_up(bytes, device_alignment);
  const auto run = [=](const StepArgs& args) {
    run_with(step, args, args.inputs, std::array<void*, 1>{args.scratch}, bytes);
    run_with(convert, args, std::array<const void*, 1>{args.scratch}, args.outputs, bytes);
  };
  return {.run = run, .scratch_bytes = bytes + step.scratch_bytes};
}

Copy transposition(DType dtype, int64_t rows, int64_t columns) { return {dtype, {columns, rows}, {0, {1, columns}}}; }

int64_t reach_of(const WindowAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

bool is_padded_evenly(const WindowAxis& axis) {
  const int64_t room = axis.input + 2 * axis.pad_before - reach_of(axis);
  return room >= 0 && room / axis.stride + 1 == axis.output && axis.pad_before < reach_of(axis);
}

/// Moves the padding of `conv` into the result.
ZeroPad take_padding(Conv& conv) {
  const Window& w = conv.window;
  ZeroPad pad{conv.dtype, {conv.batch, w[0].input, w[1].input, w[2].input, conv.input_channels}, Dims(5), Dims(5)};
  for (size_t i = 0; i < w.size(); ++i) {
    WindowAxis& axis = conv.window[i];
    const int64_t before = std::exchange(axis.pad_before, 0);
    const int64_t after = std::max<int64_t>((axis.output - 1) * axis.stride + reach_of(axis) - before - axis.input, 0);
    axis.input += before + after;
    pad.before[i + 1] = before;
    pad.after[i + 1] = after;
    if (before < 0 || !is_padded_evenly(axis)) throw Unimplemented("cuDNN lacks this window");
  }
  return pad;
}

Copy without_padding(const ZeroPad& pad, const Shape& padded) {
  Strided inside{.strides = dense_strides(padded)};
  for (int axis = 0; axis < padded.rank(); ++axis) inside.offset += pad.before[axis] * inside.strides[axis];
  return {pad.dtype, pad.input, inside};
}

}  // namespace

Step Dnn::prepare_even(const Conv& conv) {
  const int64_t x_size = conv.batch * input_pixels(conv.window) * conv.input_channels;
  const int64_t y_size = conv.batch * output_pixels(conv.window) * conv.output_channels;
  if (std::max({x_size, y_size, filter_size(conv)}) > INT32_MAX)
    throw Unimplemented("the arrays are too large for cuDNN");
  const std::scoped_lock lock(mutex_);
  if (!handle_) {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "start");
    handle_ = share(handle, cudnnDestroy);
    check(cudnnSetStream(handle, queue_.stream), "start");
  }
  const Call call(conv, allow_tf32_, handle_.get());
  const auto run = [this, call](const StepArgs& args) {
    const std::scoped_lock turn(mutex_);
    call.run(handle_.get(), args);
  };
  return {.run = run, .scratch_bytes = call.workspace_bytes()};
}

Step Dnn::prepare(const Conv& conv, const StepOptions& options) {
  data_type(conv.dtype);
  window_axes(conv.window);  // Throws for sizes that would overflow.
  const size_t width = size_of(conv.dtype);
  Step step;
  if (std::ranges::all_of(conv.window, is_padded_evenly)) {
    step = prepare_even(conv);
  } else {
    Conv even = conv;
    const ZeroPad pad = take_padding(even);
    const Window& w = even.window;
    const Shape padded{conv.batch, w[0].input, w[1].input, w[2].input, conv.input_channels};
    step = conv.pass == Pass::input_gradient
               ? converting_output(prepare_even(even), generate(without_padding(pad, padded), queue_),
                                   padded.size() * width)
               : converting_input(prepare_even(even), 0, generate(pad, queue_), padded.size() * width);
  }

  const size_t filter_bytes = filter_size(conv) * width;
  const int64_t filter_rows = filter_size(conv) / conv.output_channels;
  if (conv.pass == Pass::filter_gradient) {
    return converting_output(step, generate(transposition(conv.dtype, conv.output_channels, filter_rows), queue_),
                             filter_bytes);
  }
  const Copy reorder = transposition(conv.dtype, filter_rows, conv.output_channels);
  if (options.steady_weights) {
    step.packing = {fmt::format("transposed {} {}", reorder.shape, width), filter_bytes,
                    [reorder](const void* filter, void* packed, ThreadPool& pool) {
                      run_primitive(reorder, {filter}, {packed}, pool);
                    }};
  } else {
    step = converting_input(step, 1, generate(reorder, queue_), filter_bytes);
  }
  const bool is_forward = conv.pass == Pass::forward;
  return with_epilogue(std::move(step), conv.epilogue,
                       conv.batch * (is_forward ? output_pixels(conv.window) : input_pixels(conv.window)),
                       is_forward ? conv.output_channels : conv.input_channels, queue_);
}

}  // namespace runnel::cuda
