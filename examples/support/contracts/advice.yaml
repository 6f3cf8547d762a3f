agent: adviser
description: "{question}"
