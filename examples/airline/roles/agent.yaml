role: Airline agent
tools:
  - get_user_details
  - get_reservation_details
  - search_direct_flight
  - search_onestop_flight
  - list_all_airports
  - calculate
  - think
  - transfer_to_human_agents
  - book_reservation
  - update_reservation_flights
  - update_reservation_baggages
  - update_reservation_passengers
  - cancel_reservation
  - send_certificate
