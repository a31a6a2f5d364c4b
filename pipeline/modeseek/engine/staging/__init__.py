"""What a stage is, and how stages pass things on. `engine.stages` lists the stages themselves."""
