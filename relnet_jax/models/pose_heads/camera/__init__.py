"""The `photo` model's heads. They use rays, not pixel positions, to suit any lens and crop."""
