"""The .pdgl language: text to statements (`parser`), to the IR (`reader`), and back (`writer`)."""
