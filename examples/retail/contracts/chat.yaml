agent: assistant
description: "{message}"
grounded: figures
