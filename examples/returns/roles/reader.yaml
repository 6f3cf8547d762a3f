role: Returns clerk
goal: Tell why a customer sends an order back
