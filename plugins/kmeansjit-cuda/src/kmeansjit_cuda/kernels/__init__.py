"""Code that runs on the device. An empty array stands for an absent one: no weights, no scales, no order."""
