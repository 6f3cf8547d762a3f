role: Support writer
goal: Write short, kind replies to customers
