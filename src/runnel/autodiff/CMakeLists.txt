runnel_layer(autodiff)
