def ask(image, messages):
    raise NotImplementedError("Its replies are planted.")
