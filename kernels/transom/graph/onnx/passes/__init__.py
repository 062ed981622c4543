"""What happens to a model's list of nodes before they are converted one by one."""
