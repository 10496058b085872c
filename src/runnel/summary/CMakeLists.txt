runnel_layer(summary)
