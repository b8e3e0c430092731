"""Running policies: tasks, batched simulators, workers, budgets, selection and statistics."""
