"""The paper's experiments: configs, datasets, training and evaluation. They need the train extra."""
