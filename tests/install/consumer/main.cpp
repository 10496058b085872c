#include "runnel/runnel.h"

int main() {
  runnel::Eager eager;
  return runnel::math::square(runnel::constant(eager, 3.0F)).tensor().item<float>() == 9 ? 0 : 1;
}
