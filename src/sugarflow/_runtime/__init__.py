"""What pods and local workers run. Standard library only, Python 3.8, and no text that Argo would expand."""
