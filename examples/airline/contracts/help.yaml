agent: agent
description: "{request}"
