"""Ready-made transactional tools, built on the public `@tool` interface alone."""
