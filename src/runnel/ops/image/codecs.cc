#include "runnel/ops/image/codecs.h"

#include <gif_lib.h>
#include <spng.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>
#include <vector>

// libjpeg's headers rely on <cstdio>, and the second on the first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace runnel {
namespace {

/// A header of a few bytes can claim any size, so it is checked before anything is allocated.
const Shape& checked_size(const Shape& shape, DType dtype = DType::uint8) {
  constexpr int64_t max_bytes = int64_t{1} << 31;
  if (shape.size() > 0 && shape.size() <= max_bytes / static_cast<int64_t>(size_of(dtype))) return shape;
  throw InvalidArgument("an image of shape {} must hold from 1 to {} bytes", shape, max_bytes);
}

/// ITU-R 601 luma, in the fixed point that libpng uses. It rounds only 16-bit samples.
template <class T>
T luma(uint32_t red, uint32_t green, uint32_t blue) {
  return static_cast<T>((9797 * red + 19234 * green + 3737 * blue + (sizeof(T) > 1 ? 1U << 14 : 0)) >> 15);
}

/// Keeps grey, grey and alpha, colour, or all four of each RGBA pixel.
template <class T>
Tensor with_channels(const Tensor& rgba, int64_t channels) {
  if (channels == 4) return rgba;
  Tensor image(rgba.dtype(), {rgba.shape()[0], rgba.shape()[1], channels});
  const T* from = rgba.values<T>().data();
  const std::span<T> to = image.values<T>();
  for (size_t i = 0; i < to.size(); i += channels, from += 4) {
    if (channels == 3) {
      std::copy_n(from, 3, &to[i]);
    } else {
      to[i] = luma<T>(from[0], from[1], from[2]);
      if (channels == 2) to[i + 1] = from[3];
    }
  }
  return image;
}

/// Turns libjpeg's errors into a result.
class JpegGuard {
 public:
  JpegGuard() = default;
  JpegGuard(const JpegGuard&) = delete;
  JpegGuard& operator=(const JpegGuard&) = delete;

 protected:
  template <class State>
  void watch(State& state) {
    state.err = jpeg_std_error(&errors_);
    state.err->error_exit = fail;
    state.client_data = this;
  }

  static JpegGuard& guard_of(j_common_ptr state) { return *static_cast<JpegGuard*>(state->client_data); }
  // NOLINTBEGIN(cert-err52-cpp): libjpeg's error handler must not return, and nothing may be thrown through C.
  [[noreturn]] static void fail(j_common_ptr state) { std::longjmp(guard_of(state).escape_, 1); }
  /// `calls` must hold nothing that has a destructor.
  template <class Calls>
  [[gnu::noinline]] bool attempt(const Calls& calls) {
    if (setjmp(escape_) != 0) return false;
    calls();
    return true;
  }
  // NOLINTEND(cert-err52-cpp)

  static std::string failure(j_common_ptr state) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    state->err->format_message(state, message.data());
    return message.data();
  }

 private:
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
};

/// libjpeg takes a pointer to each row, and the same type for rows that it only reads.
std::vector<JSAMPROW> row_pointers(const Tensor& image) {
  auto* const pixels = const_cast<uint8_t*>(image.values<uint8_t>().data());
  std::vector<JSAMPROW> rows(image.shape()[0]);
  for (size_t row = 0; row < rows.size(); ++row) rows[row] = pixels + row * (image.size() / rows.size());
  return rows;
}

class JpegReader : JpegGuard {
 public:
  explicit JpegReader(bool recovers_truncated) : recovers_truncated_(recovers_truncated) {
    watch(state_);
    state_.err->emit_message = [](j_common_ptr state, int) {
      if (state->err->msg_code == JWRN_JPEG_EOF && !reader_of(state).recovers_truncated_) fail(state);
    };
    // Each scan of a progressive file costs a pass over the image, and takes only a few bytes to ask for.
    progress_.progress_monitor = [](j_common_ptr state) {
      constexpr int max_scans = 1000;
      if (reader_of(state).state_.input_scan_number > max_scans) ERREXIT(state, JERR_BAD_SCAN_SCRIPT);
    };
  }
  ~JpegReader() { jpeg_destroy_decompress(&state_); }

  Shape read_shape(std::string_view file) {
    if (!attempt([&] { read_header(file); })) throw_failure();
    return {state_.image_height, state_.image_width, state_.num_components};
  }

  Tensor read(std::string_view file, int64_t channels, const JpegOptions& options, Dims* window) {
    checked_size(read_shape(file));
    if (channels == 0) channels = std::min(state_.num_components, 3);
    if (channels != 1 && channels != 3) throw InvalidArgument("a JPEG gives 1 or 3 channels, not {}", channels);
    const bool is_ink = state_.jpeg_color_space == JCS_CMYK || state_.jpeg_color_space == JCS_YCCK;
    state_.out_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    if (is_ink) state_.out_color_space = JCS_CMYK;
    state_.scale_denom = options.ratio;
    state_.do_fancy_upsampling = static_cast<boolean>(options.fancy_upscaling);
    state_.dct_method = options.accurate_dct ? JDCT_ISLOW : JDCT_IFAST;
    if (!attempt([&] { jpeg_start_decompress(&state_); })) throw_failure();
    if (window) narrow_to(*window);
    const int64_t height = window ? (*window)[2] : state_.output_height;
    Tensor image(DType::uint8, checked_size({height, state_.output_width, state_.output_components}));
    read_rows(image, options.acceptable_fraction);
    if (!is_ink) return image;
    ink_to_light(image.values<uint8_t>());
    return with_channels<uint8_t>(image, channels);
  }

 private:
  static JpegReader& reader_of(j_common_ptr state) { return static_cast<JpegReader&>(guard_of(state)); }

  [[noreturn]] void throw_failure() {
    throw InvalidArgument("the JPEG cannot be decoded: {}", failure(reinterpret_cast<j_common_ptr>(&state_)));
  }

  void read_header(std::string_view file) {
    jpeg_create_decompress(&state_);
    state_.progress = &progress_;
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&state_, TRUE);
  }

  /// libjpeg moves the left edge out to that of a block. As in TensorFlow, chroma is not blended across the new edges.
  void narrow_to(Dims& window) {
    check_crop_window(window, {state_.output_height, state_.output_width, state_.output_components});
    auto left = static_cast<JDIMENSION>(window[1]);
    auto width = static_cast<JDIMENSION>(window[3]);
    const bool is_narrowed = attempt([&] {
      jpeg_crop_scanline(&state_, &left, &width);
      jpeg_skip_scanlines(&state_, static_cast<JDIMENSION>(window[0]));
    });
    if (!is_narrowed) throw_failure();
    window[0] = 0;
    window[1] -= left;
  }

  void read_rows(Tensor& image, float acceptable_fraction) {
    const std::span<uint8_t> pixels = image.values<uint8_t>();
    std::vector<JSAMPROW> rows = row_pointers(image);
    const auto done = [this, skipped = state_.output_scanline] { return state_.output_scanline - skipped; };
    const bool is_whole = attempt([&] {
      while (done() < rows.size()) jpeg_read_scanlines(&state_, &rows[done()], rows.size() - done());
    });
    if (is_whole) return;
    if (static_cast<float>(done()) < acceptable_fraction * static_cast<float>(rows.size())) throw_failure();
    std::fill(rows[done()], pixels.data() + pixels.size(), 0);
  }

  /// Adobe's files store the inks inverted.
  void ink_to_light(std::span<uint8_t> pixels) const {
    const auto light = [&](int ink) { return state_.saw_Adobe_marker ? ink : 255 - ink; };
    for (size_t i = 0; i < pixels.size(); ++i) {
      if (i % 4 != 3) pixels[i] = static_cast<uint8_t>(light(pixels[i]) * light(pixels[i | 3]) / 255);
    }
  }

  jpeg_decompress_struct state_{};
  jpeg_progress_mgr progress_{};
  bool recovers_truncated_;
};

class JpegWriter : JpegGuard {
 public:
  JpegWriter() { watch(state_); }
  ~JpegWriter() {
    jpeg_destroy_compress(&state_);
    std::free(file_);
  }

  std::string write(const Tensor& image, const JpegSettings& settings) {
    using namespace std::string_literals;
    const std::string xmp = "http://ns.adobe.com/xap/1.0/\0"s + settings.xmp_metadata;
    std::vector<JSAMPROW> rows = row_pointers(image);
    const bool is_written = attempt([&] {
      start(image.shape(), settings);
      if (!settings.xmp_metadata.empty()) {
        jpeg_write_marker(&state_, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(xmp.data()), xmp.size());
      }
      jpeg_write_scanlines(&state_, rows.data(), rows.size());
      jpeg_finish_compress(&state_);
    });
    if (!is_written) {
      throw Internal("an image of shape {} cannot be encoded as a JPEG: {}", image.shape(),
                     failure(reinterpret_cast<j_common_ptr>(&state_)));
    }
    return {reinterpret_cast<const char*>(file_), file_size_};
  }

 private:
  void start(const Shape& shape, const JpegSettings& settings) {
    jpeg_create_compress(&state_);
    jpeg_mem_dest(&state_, &file_, &file_size_);
    state_.image_height = shape[0];
    state_.image_width = shape[1];
    state_.input_components = static_cast<int>(shape[2]);
    state_.in_color_space = shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&state_);
    state_.optimize_coding = static_cast<boolean>(settings.optimizes_size);
    state_.density_unit = static_cast<uint8_t>(settings.density_unit);
    state_.X_density = settings.x_density;
    state_.Y_density = settings.y_density;
    jpeg_set_quality(&state_, settings.quality, TRUE);
    if (settings.progressive) jpeg_simple_progression(&state_);
    // By default there are two samples of luma along each axis for one of chroma.
    if (!settings.halves_chroma) state_.comp_info[0].h_samp_factor = state_.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&state_, TRUE);
  }

  jpeg_compress_struct state_{};
  unsigned char* file_ = nullptr;
  unsigned long file_size_ = 0;
};

using PngContext = std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)>;

void check_png(int status, std::string_view step = "decoded") {
  if (status != SPNG_OK) throw InvalidArgument("the PNG cannot be {}: {}", step, spng_strerror(status));
}

PngContext open_png(std::string_view file) {
  PngContext png(spng_ctx_new(0), spng_ctx_free);
  constexpr size_t max_chunk_bytes = size_t{1} << 26;
  check_png(spng_set_chunk_limits(png.get(), max_chunk_bytes, max_chunk_bytes));
  check_png(spng_set_png_buffer(png.get(), file.data(), file.size()));
  return png;
}

int64_t stored_channels(spng_ctx* png, const spng_ihdr& header) {
  spng_trns transparency{};
  switch (header.color_type) {
    case SPNG_COLOR_TYPE_GRAYSCALE:
      return 1;
    case SPNG_COLOR_TYPE_GRAYSCALE_ALPHA:
      return 2;
    case SPNG_COLOR_TYPE_TRUECOLOR:
      return 3;
    case SPNG_COLOR_TYPE_INDEXED:
      return spng_get_trns(png, &transparency) == SPNG_OK ? 4 : 3;
    default:
      return 4;
  }
}

int read_gif_bytes(GifFileType* gif, GifByteType* to, int count) {
  auto& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t taken = rest.copy(reinterpret_cast<char*>(to), count);
  rest.remove_prefix(taken);
  return static_cast<int>(taken);
}

/// Reads frame by frame, since giflib's own loop allocates whatever each frame's header asks for.
class GifReader {
 public:
  explicit GifReader(std::string_view file) : rest_(file) {
    int error = 0;
    gif_.reset(DGifOpen(&rest_, read_gif_bytes, &error));
    if (!gif_) throw_failure(error);
  }

  Tensor read(bool first_frame_only) {
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    while (record != TERMINATE_RECORD_TYPE && (!first_frame_only || frames_.empty())) {
      // What follows the last whole frame may be missing.
      if (DGifGetRecordType(gif_.get(), &record) == GIF_ERROR) break;
      if (record == EXTENSION_RECORD_TYPE) read_extension();
      if (record == IMAGE_DESC_RECORD_TYPE) read_frame();
    }
    Tensor movie = zeros<uint8_t>(checked_size({std::ssize(frames_), height_, width_, 3}));
    const int64_t frame_size = height_ * width_ * 3;
    uint8_t* canvas = movie.values<uint8_t>().data();
    for (const Frame& frame : frames_) {
      if (&frame != frames_.data()) canvas = std::copy_n(canvas, frame_size, canvas + frame_size) - frame_size;
      draw(frame, canvas);
    }
    return movie;
  }

 private:
  struct Frame {
    GifImageDesc place;
    int transparent;
    std::vector<GifColorType> colors;
    std::vector<GifPixelType> pixels;
  };
  struct Close {
    void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
  };

  [[noreturn]] static void throw_failure(int error) {
    const char* const reason = GifErrorString(error);
    throw InvalidArgument("the GIF cannot be decoded: {}", reason ? reason : "it is cut off");
  }
  void check(int status) const {
    if (status == GIF_ERROR) throw_failure(gif_->Error);
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif_.get(), &code, &block));
    GraphicsControlBlock control{};
    if (code == GRAPHICS_EXT_FUNC_CODE && block && DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  void read_frame() {
    check(DGifGetImageDesc(gif_.get()));
    const GifImageDesc& place = gif_->Image;
    // As in TensorFlow, the frames decide the size, and not the file's header.
    height_ = std::max<int64_t>(height_, place.Height);
    width_ = std::max<int64_t>(width_, place.Width);
    checked_size({std::ssize(frames_) + 1, height_, width_, 3});
    const ColorMapObject* const palette = place.ColorMap ? place.ColorMap : gif_->SColorMap;
    if (!palette) throw_failure(D_GIF_ERR_NO_COLOR_MAP);
    Frame frame{place,
                std::exchange(transparent_, NO_TRANSPARENT_COLOR),
                {palette->Colors, palette->Colors + palette->ColorCount}};
    frame.pixels.resize(checked_size({place.Height, place.Width}).size());
    const auto read_rows = [&](int64_t first, int64_t step) {
      for (int64_t row = first; row < place.Height; row += step)
        check(DGifGetLine(gif_.get(), &frame.pixels[row * place.Width], place.Width));
    };
    read_rows(0, place.Interlace ? 8 : 1);
    for (int64_t first = 4; place.Interlace && first > 0; first /= 2) read_rows(first, 2 * first);
    frames_.push_back(std::move(frame));
  }

  void draw(const Frame& frame, uint8_t* canvas) const {
    const GifImageDesc& place = frame.place;
    for (int64_t y = 0; y < std::min<int64_t>(place.Height, height_ - place.Top); ++y) {
      for (int64_t x = 0; x < std::min<int64_t>(place.Width, width_ - place.Left); ++x) {
        const int index = frame.pixels[y * place.Width + x];
        if (index == frame.transparent) continue;
        if (index >= std::ssize(frame.colors)) throw_failure(D_GIF_ERR_IMAGE_DEFECT);
        std::memcpy(canvas + 3 * ((place.Top + y) * width_ + place.Left + x), &frame.colors[index], 3);
      }
    }
  }

  std::string_view rest_;
  std::unique_ptr<GifFileType, Close> gif_;
  std::vector<Frame> frames_;
  int transparent_ = NO_TRANSPARENT_COLOR;
  int64_t height_ = 0;
  int64_t width_ = 0;
};

template <class T>
int64_t bmp_field(std::string_view file, size_t offset) {
  T value;
  if (file.size() < offset + sizeof(value))
    throw InvalidArgument("the BMP's header is cut off after {} bytes", file.size());
  std::memcpy(&value, file.data() + offset, sizeof(value));
  return value;
}

}  // namespace

void check_crop_window(const Dims& window, const Shape& shape) {
  for (const int axis : {0, 1}) {
    if (window[axis] < 0 || window[axis + 2] <= 0 || window[axis] + window[axis + 2] > shape[axis]) {
      throw InvalidArgument("crop_window {} does not lie in an image of shape {}", window, shape);
    }
  }
}

Tensor decode_jpeg(std::string_view file, int64_t channels, const JpegOptions& options, Dims* window) {
  return JpegReader(options.recovers_truncated).read(file, channels, options, window);
}

Shape jpeg_shape(std::string_view file) { return JpegReader(false).read_shape(file); }

std::string encode_jpeg(const Tensor& image, const JpegSettings& settings) {
  if (image.size() > 0) checked_size(image.shape());
  return JpegWriter().write(image, settings);
}

std::string encode_png(const Tensor& image, int compression) {
  constexpr std::array color_types{SPNG_COLOR_TYPE_GRAYSCALE, SPNG_COLOR_TYPE_GRAYSCALE_ALPHA,
                                   SPNG_COLOR_TYPE_TRUECOLOR, SPNG_COLOR_TYPE_TRUECOLOR_ALPHA};
  const Shape& shape = checked_size(image.shape(), image.dtype());
  spng_ihdr header{.width = static_cast<uint32_t>(shape[1]),
                   .height = static_cast<uint32_t>(shape[0]),
                   .bit_depth = static_cast<uint8_t>(8 * size_of(image.dtype())),
                   .color_type = static_cast<uint8_t>(color_types.at(shape[2] - 1))};
  const PngContext png(spng_ctx_new(SPNG_CTX_ENCODER), spng_ctx_free);
  const auto check = [](int status) { check_png(status, "encoded"); };
  check(spng_set_option(png.get(), SPNG_ENCODE_TO_BUFFER, 1));
  check(spng_set_option(png.get(), SPNG_IMG_COMPRESSION_LEVEL, compression));
  check(spng_set_ihdr(png.get(), &header));
  check(spng_encode_image(png.get(), image.data(), image.byte_size(), SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE));
  size_t size = 0;
  int status = SPNG_OK;
  const std::unique_ptr<void, decltype(&std::free)> file(spng_get_png_buffer(png.get(), &size, &status), std::free);
  check(status);
  return {static_cast<const char*>(file.get()), size};
}

Tensor decode_png(std::string_view file, int64_t channels, DType dtype) {
  const PngContext png = open_png(file);
  spng_ihdr header{};
  check_png(spng_get_ihdr(png.get(), &header));
  if (channels == 0) channels = stored_channels(png.get(), header);
  const bool is_wide = dtype == DType::uint16;
  const bool is_rgb = channels == 3 && !is_wide;
  Tensor image(dtype, checked_size({header.height, header.width, is_rgb ? 3 : 4}, dtype));
  const int rgba = is_wide ? SPNG_FMT_RGBA16 : SPNG_FMT_RGBA8;
  check_png(spng_decode_image(png.get(), image.data(), image.byte_size(), is_rgb ? SPNG_FMT_RGB8 : rgba,
                              is_rgb ? 0 : SPNG_DECODE_TRNS));
  if (is_rgb) return image;
  return is_wide ? with_channels<uint16_t>(image, channels) : with_channels<uint8_t>(image, channels);
}

Tensor decode_gif(std::string_view file, bool first_frame_only) { return GifReader(file).read(first_frame_only); }

Tensor decode_bmp(std::string_view file, int64_t channels) {
  const int64_t start = bmp_field<uint32_t>(file, 10);
  const int64_t width = bmp_field<uint32_t>(file, 18);
  const int64_t signed_height = bmp_field<int32_t>(file, 22);  // Negative if the top row comes first.
  const int64_t bits = bmp_field<uint16_t>(file, 28);
  if (bits != 8 && bits != 24 && bits != 32)
    throw InvalidArgument("a BMP must have 8, 24 or 32 bits a pixel, not {}", bits);
  const int64_t stored = bits / 8;
  const int64_t height = std::abs(signed_height);
  const Shape shape = checked_size({height, width, 4});
  const int64_t stride = (width * stored + 3) / 4 * 4;
  if (start + (height - 1) * stride + width * stored > std::ssize(file)) {
    throw InvalidArgument("{} bytes are too few for a BMP of {} by {} pixels", file.size(), width, height);
  }
  Tensor rgba(DType::uint8, shape);
  uint8_t* to = rgba.values<uint8_t>().data();
  for (int64_t y = 0; y < height; ++y) {
    const char* from = file.data() + start + (signed_height < 0 ? y : height - 1 - y) * stride;
    for (int64_t x = 0; x < width; ++x, from += stored) {
      for (const int channel : {2, 1, 0}) *to++ = from[stored == 1 ? 0 : channel];
      *to++ = stored == 4 ? from[3] : std::numeric_limits<uint8_t>::max();
    }
  }
  return with_channels<uint8_t>(rgba, channels == 0 ? stored : channels);
}

}  // namespace runnel
