"""The layers of a policy: preprocessing, trainable layers and heads."""
