#pragma once

// The subcommands. Each prints its results to stdout and its notes to stderr, and throws if it fails.

#include <cstdint>
#include <string>
#include <vector>

#include "runnel/runtime/saved_model.h"

namespace runnel::cli {

struct ModelArguments {
  std::string folder;
  std::string signature;
  ModelOptions options;
};

struct RunArguments {
  std::vector<std::string> inputs;  // Each is KEY=FILE, or FILE.
  std::string output_dir;
  int64_t batch = 0;  // 0 is all rows at once.
};

struct BenchArguments {
  std::vector<std::string> inputs;
  int64_t batch = 1;
  int64_t size = 32;
  double seconds = 2;
};

struct ProfileArguments : BenchArguments {
  size_t top = 20;
  bool all = false;
  std::string trace_file;
  std::string graph_file;
};

void inspect(const ModelArguments& arguments);
void run(const ModelArguments& model_arguments, const RunArguments& arguments);
void bench(const ModelArguments& model_arguments, const BenchArguments& arguments);
void profile(const ModelArguments& model_arguments, const ProfileArguments& arguments);
void freeze(const ModelArguments& arguments, const std::string& output_file);
void list_ops(bool as_tsv);
void check_device(const std::string& name);

}  // namespace runnel::cli
