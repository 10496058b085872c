#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "runnel/base/error.h"
#include "runnel/cli/commands.h"

namespace runnel::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

CLI::Validator whole_number(int64_t least, int64_t most) { return CLI::Range(least, most).description(""); }

CLI::App& add_model_command(CLI::App& app, const std::string& name, const std::string& summary, ModelArguments& model) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.add_option("MODEL", model.folder, "The folder that holds saved_model.pb")->required()->type_name("");
  command
      .add_option("--tags", model.options.tags, "The tags of the graph to load, with commas between (default: serve)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("TAGS");
  return command;
}

void add_call_options(CLI::App& command, ModelArguments& model, std::vector<std::string>& inputs,
                      const std::string& input_help) {
  command.add_option("--signature", model.signature, "The signature to call (default: serving_default)")
      ->type_name("KEY");
  command.add_option("--threads", model.options.session.threads, "How many threads to use (default: one for each CPU)")
      ->check(whole_number(1, 1024))
      ->type_name("N");
  command.add_option("--device", model.options.session.device, "Where to run: cpu, gpu or gpu:N (default: cpu)")
      ->type_name("NAME");
  command.add_flag("--tf32", model.options.session.allow_tf32, "Let a GPU multiply float32 at lower precision");
  command
      .add_option_function<std::string>(
          "--precision",
          [&](const std::string& name) {
            model.options.session.precision = parse_dtype(name).value_or(DType::invalid);
          },
          "Have a GPU multiply in float16 or bfloat16 (default: float32)")
      ->check(CLI::IsMember({"float32", "float16", "bfloat16"}).description(""))
      ->type_name("TYPE");
  command.add_flag("--log-placement", model.options.session.log_placement, "With a GPU, show where each step runs");
  command.add_option("-i,--input", inputs, input_help)->allow_extra_args(false)->type_name("[KEY=]FILE");
}

void add_inspect(CLI::App& app, ModelArguments& model) {
  CLI::App& command =
      add_model_command(app, "inspect", "Describe a model, checkpoint, TFRecord file or event file", model);
  command.get_option("MODEL")->description("A model's folder, a checkpoint's prefix or folder, or a file");
  command.add_option("--signature", model.signature, "Show only this signature")->type_name("KEY");
  command.callback([&] { inspect(model); });
}

void add_run(CLI::App& app, ModelArguments& model, RunArguments& arguments) {
  CLI::App& command =
      add_model_command(app, "run", "Run a model on files, and write a .npy file for each output", model);
  add_call_options(command, model, arguments.inputs,
                   "A file for an input. The key is optional if there is only one, or if the file names them");
  command.add_option("-o,--output-dir", arguments.output_dir, "Where to write KEY.npy for each output")
      ->required()
      ->type_name("DIR");
  command.add_option("--batch", arguments.batch, "Run N rows of the first axis at a time (default: all at once)")
      ->check(whole_number(1, INT32_MAX))
      ->type_name("N");
  command.footer(
      "Files:\n"
      "  .npy                        One array\n"
      "  .npz                        Arrays that are named after the inputs\n"
      "  .csv .tsv                   Columns that are named after the inputs, or one table of numbers\n"
      "  .json                       Nested lists, or objects whose keys are the inputs\n"
      "  .png .jpg .gif .bmp .wav    Pixels or samples, never resized or scaled. Several, or a folder, make a batch\n\n"
      "Examples:\n"
      "  runnel run classifier --input image=images.npy --output-dir results --batch 256\n"
      "  runnel run classifier -i photos/ -o results\n"
      "  runnel run pricing -i houses.csv -o results");
  command.callback([&] { run(model, arguments); });
}

void add_timing_options(CLI::App& command, ModelArguments& model, BenchArguments& arguments) {
  add_call_options(command, model, arguments.inputs, "Use a file for an input, instead of made-up values");
  command.add_option("--batch", arguments.batch, "The size of a made-up input's unknown first axis (default: 1)")
      ->check(whole_number(1, INT32_MAX))
      ->type_name("N");
  command.add_option("--size", arguments.size, "The size of any other unknown axis (default: 32)")
      ->check(whole_number(1, INT32_MAX))
      ->type_name("N");
  command.add_option("--seconds", arguments.seconds, "How long to measure for (default: 2)")
      ->check(CLI::Range(0.0, 86400.0).description(""))
      ->check(
          [](const std::string& text) { return std::isnan(std::strtod(text.c_str(), nullptr)) ? "not a number" : ""; })
      ->type_name("S");
}

void add_bench(CLI::App& app, ModelArguments& model, BenchArguments& arguments) {
  CLI::App& command = add_model_command(app, "bench", "Measure a model's start-up time, latency and memory", model);
  add_timing_options(command, model, arguments);
  command.callback([&] { bench(model, arguments); });
}

void add_profile(CLI::App& app, ModelArguments& model, ProfileArguments& arguments) {
  CLI::App& command = add_model_command(app, "profile", "Show where a model's time goes, step by step", model);
  add_timing_options(command, model, arguments);
  CLI::Option* top =
      command.add_option("--top", arguments.top, "How many of the costliest steps to show (default: 20)")
          ->check(whole_number(1, INT32_MAX))
          ->type_name("N");
  command.add_flag("--all", arguments.all, "Show every step in the order of the plan, with all its nodes")
      ->excludes(top);
  command.add_option("--trace", arguments.trace_file, "Write one run as a Chrome trace, for Perfetto")
      ->type_name("FILE");
  command.add_option("--graph", arguments.graph_file, "Write the plan for Graphviz")->type_name("FILE");
  command.footer("Example:\n  runnel profile classifier --graph plan.dot && dot -Tsvg -O plan.dot");
  command.callback([&] { profile(model, arguments); });
}

void add_freeze(CLI::App& app, ModelArguments& model, std::string& output_file) {
  CLI::App& command = add_model_command(app, "freeze", "Write a GraphDef with a model's variables as constants", model);
  command.add_option("OUT", output_file, "The file to write")->required()->type_name("");
  command.add_option("--signature", model.signature, "The signature to freeze (default: serving_default)")
      ->type_name("KEY");
  command.callback([&] { freeze(model, output_file); });
}

void add_ops(CLI::App& app, bool& as_tsv) {
  CLI::App& command = *app.add_subcommand("ops", "List every op, and whether it has a kernel and a gradient");
  command.add_flag("--tsv", as_tsv, "Print a header and then op, kernel and gradient, with tabs between");
  command.callback([&] { list_ops(as_tsv); });
}

void add_self_test(CLI::App& app, ModelArguments& model) {
  CLI::App& command = *app.add_subcommand("self-test", "Check that a GPU gives the answers that the CPU does");
  command.add_option("--device", model.options.session.device, "The GPU to check: gpu or gpu:N (default: gpu)")
      ->type_name("NAME");
  command.preparse_callback([&](size_t) { model.options.session.device = "gpu"; });
  command.callback([&] { check_device(model.options.session.device); });
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Runs TensorFlow SavedModels.", "runnel");
  app.get_formatter()->column_width(32);
  app.set_version_flag("--version", "runnel " RUNNEL_VERSION);
  app.require_subcommand(0, 1);

  ModelArguments model;
  RunArguments run_arguments;
  BenchArguments bench_arguments;
  ProfileArguments profile_arguments;
  std::string frozen_file;
  bool as_tsv = false;
  add_inspect(app, model);
  add_run(app, model, run_arguments);
  add_bench(app, model, bench_arguments);
  add_profile(app, model, profile_arguments);
  add_freeze(app, model, frozen_file);
  add_ops(app, as_tsv);
  add_self_test(app, model);
  app.footer("`runnel SUBCOMMAND --help` lists its options. The exit status is 1 on failure, and 2 on wrong usage.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_status;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return usage_status;
  }
  if (std::fflush(stdout) != 0) throw Unknown("cannot write to the standard output");
  return 0;
}

}  // namespace
}  // namespace runnel::cli

int main(int argc, char** argv) try {
  try {
    return runnel::cli::parse_and_run(argc, argv);
  } catch (...) {
    runnel::rethrow_with_context("");
  }
} catch (const runnel::Error& error) {
  std::fflush(stdout);
  std::fprintf(stderr, "runnel: %s\n", error.what());
  return runnel::cli::failure_status;
}
