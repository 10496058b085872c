runnel_layer(functions)
