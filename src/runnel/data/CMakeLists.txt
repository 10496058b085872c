runnel_layer(data)
