runnel_layer(metrics)
