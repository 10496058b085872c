#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "runnel/graph/work.h"

namespace runnel {

/// Turns a kernel that is written with arrays.h into stages for a device. While it lives, those functions compute
/// nothing on its thread, and tensors are only stand-ins: it knows them by their addresses, and never touches them.
class StageRecorder {
 public:
  explicit StageRecorder(const ShapeContext& c);
  ~StageRecorder();
  StageRecorder(const StageRecorder&) = delete;
  StageRecorder& operator=(const StageRecorder&) = delete;

  /// Null if there is none.
  static StageRecorder* current();

  /// Stand-ins for the op's inputs, with the 16-bit floats widened.
  std::vector<Tensor> inputs();
  /// Only a `Map` may have several outputs.
  void run(const Primitive& primitive, std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void run_on_host(Kernel kernel, const Tensor& input, const Tensor& output);
  void copy(const Tensor& from, const Tensor& to);
  /// The op's outputs are these, in the types that it gives.
  Stages finish(std::span<const Tensor> outputs);

 private:
  class MapSplitter;

  /// Consecutive elements of an array of the stages.
  struct Piece {
    int array;
    int64_t first;
    /// Where they stand. Holding it keeps the addresses from being used again.
    Tensor stand_in;
  };

  void write(int array, int64_t first, const Tensor& stand_in);
  void split_at(uintptr_t address);
  std::vector<Piece> pieces_of(const Tensor& stand_in);
  /// These join pieces where they have to. The second also cuts the piece out of its array.
  Piece locate(const Tensor& stand_in);
  int array_of(const Tensor& stand_in);

  const ShapeContext& c_;
  Stages stages_{c_};
  std::map<uintptr_t, Piece> pieces_;  // By address. None overlap.
};

}  // namespace runnel
