// saved_model FOLDER INPUT_KEY INPUT.npy OUTPUT.npy   runs a model that has one input and one output

#include "runnel/runtime/saved_model.h"

#include "program.h"
#include "runnel/formats/npy.h"

namespace runnel {
namespace {

void predict(const Arguments& arguments) {
  SavedModel model(arguments.at(0));
  write_npy(arguments.at(3), model.run({{arguments.at(1), read_npy(arguments.at(2))}}).values().at(0));
}

}  // namespace
}  // namespace runnel

int main(int argc, char** argv) { return runnel::run_program(argc, argv, runnel::predict); }
