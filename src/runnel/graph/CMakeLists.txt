runnel_layer(graph)
