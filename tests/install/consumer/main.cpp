#include "runnel/runnel.h"

int main(int /*argc*/, char** argv) {
  runnel::SavedModel model(argv[1]);
  try {
    model.run({});
  } catch (const runnel::InvalidArgument&) {  // The library's exceptions must keep their types on the way out.
    return model.run({{"x", runnel::tensor<float>({{3, 4}})}})["y"].item<float>() == 11 ? 0 : 1;
  }
  return 1;
}
