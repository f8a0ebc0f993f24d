"""A trial of the deployment files on a real Docker engine or Kubernetes cluster."""
