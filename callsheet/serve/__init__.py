"""Ray and Ray Serve: the local cluster and the model deployments."""
