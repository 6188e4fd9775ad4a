"""The worst cases of trained models, and the Grad-CAM, embeddings and centroids of classifiers."""
