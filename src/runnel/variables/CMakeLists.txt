runnel_layer(variables)
