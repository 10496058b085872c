#pragma once

// The gradients of the ops on matrices. They are apart from the kernels because they share their algebra.

#include "runnel/graph/gradient_context.h"

namespace runnel::linalg_gradients {

void cholesky(GradientContext& g);
void determinant(GradientContext& g);
void log_determinant(GradientContext& g);
void inverse(GradientContext& g);
void square_root(GradientContext& g);

void solve(GradientContext& g);
void triangular_solve(GradientContext& g);
void banded_solve(GradientContext& g);
void least_squares(GradientContext& g);
void tridiagonal_product(GradientContext& g);
void tridiagonal_solve(GradientContext& g);

void qr(GradientContext& g);
void svd(GradientContext& g);
void hermitian_eig(GradientContext& g);
void eig(GradientContext& g);

}  // namespace runnel::linalg_gradients
