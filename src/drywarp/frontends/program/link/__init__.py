"""The stand-ins for CUDA's libraries and tools, and the channel from them to drywarp."""
