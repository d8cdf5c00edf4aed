"""Bundle adjustment of a whole scene: its rounds, known poses, and keyframes."""
