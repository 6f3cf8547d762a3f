# The airline policy of tau-bench (sierra-research/tau-bench, MIT), as rules. It is for
# `callsheet replay`, so the addresses are placeholders.
#
# The rules hold calls to the records. Left to the model are what only the user's words can show
# (an insured user's reason for cancelling, and whether they asked for compensation), and that a
# delay is compensated only after a change, which the benchmark's own expected calls do not keep to.
name: airline
models:
  default: {url: "http://127.0.0.1:8001/v1", name: unused}
crews:
  airline: {tasks: [help], ask_user: true}

tools:
  get_user_details:
    url: http://127.0.0.1:8012/users/{user_id}
    description: Get a user's profile.
  get_reservation_details:
    url: http://127.0.0.1:8012/reservations/{reservation_id}
    description: Get a reservation.
  search_direct_flight:
    url: http://127.0.0.1:8012/flights/direct
    description: Find direct flights.
    args: &trip {origin: string, destination: string, date: string}
  search_onestop_flight:
    url: http://127.0.0.1:8012/flights/one-stop
    description: Find flights with one stop.
    args: *trip
  list_all_airports: {url: "http://127.0.0.1:8012/airports", description: List the airports.}
  calculate: {url: "http://127.0.0.1:8012/calculate", description: Do a sum., args: {expression: string}}
  think: {url: "http://127.0.0.1:8012/think", description: Note a thought., args: {thought: string}}
  transfer_to_human_agents:
    url: http://127.0.0.1:8012/transfers
    method: POST
    description: Hand the user to a person.
    args: {summary: string}

  book_reservation:
    url: http://127.0.0.1:8012/reservations
    method: POST
    description: Book a trip.
    confirm: true
    args:
      user_id: string
      origin: string
      destination: string
      flight_type: {enum: [one_way, round_trip]}
      cabin: &cabin {enum: [basic_economy, economy, business]}
      flights: &flights {type: array, minItems: 1, items: {required: [flight_number, date]}}
      passengers: &passengers {type: array, items: {required: [first_name, last_name, dob]}}
      payment_methods: {type: array, items: {required: [payment_id, amount]}}
      total_baggages: integer
      nonfree_baggages: integer
      insurance: {enum: [yes, no]}
    let:
      profile: &profile calls.get_user_details.filter(c, c.args.user_id == args.user_id).reverse()[0].result
      sources: args.payment_methods.map(p, profile.payment_methods[p.payment_id].source)
      allowance: &allowance >-
        {'regular': {'basic_economy': 0, 'economy': 1, 'business': 2},
         'silver': {'basic_economy': 1, 'economy': 2, 'business': 3},
         'gold': {'basic_economy': 2, 'economy': 3, 'business': 3}}
      free_bags: allowance[profile.membership][args.cabin] * size(args.passengers)
      known: &known >-
        calls.get_reservation_details.map(c, c.result.flights).flatten()
        + calls.book_reservation.map(c, c.result.flights).flatten()
        + calls.search_direct_flight.map(c, c.result).flatten()
        + calls.search_onestop_flight.map(c, c.result).flatten(2)
      legs: &legs args.flights.map(f, known.filter(k, k.flight_number == f.flight_number)[0])
    requires:
      # The flights make the trip that is named, each from where the last one landed.
      - >-
        legs.map(leg, leg.origin) + [args.flight_type == 'one_way' ? args.destination : args.origin]
        == [args.origin] + legs.map(leg, leg.destination)
      - legs.exists(leg, leg.destination == args.destination)
      - size(args.passengers) <= 5
      - args.payment_methods.all(p, p.payment_id in profile.payment_methods)
      - size(sources.filter(s, s == 'certificate')) <= 1
      - size(sources.filter(s, s == 'credit_card')) <= 1
      - size(sources.filter(s, s == 'gift_card')) <= 3
      - args.nonfree_baggages == math.greatest(0, args.total_baggages - free_bags)

  update_reservation_flights:
    url: http://127.0.0.1:8012/reservations/{reservation_id}/flights
    method: POST
    description: Change the flights or the cabin.
    confirm: true
    args: {cabin: *cabin, flights: *flights, payment_id: string}
    let:
      # As it stands after any change that has been made to it.
      booking: &booking >-
        (calls.get_reservation_details + calls.book_reservation + calls.update_reservation_flights
         + calls.update_reservation_baggages)
        .map(c, c.result).filter(r, r.reservation_id == args.reservation_id).reverse()[0]
      # This API's answer to a change of cabin still shows the old one.
      cabin: &cabin_now >-
        ([booking.cabin] + calls.update_reservation_flights
         .filter(c, c.args.reservation_id == args.reservation_id).map(c, c.args.cabin)).reverse()[0]
      before: booking.flights.map(f, f.flight_number + f.date)
      after: args.flights.map(f, f.flight_number + f.date)
      known: *known
      legs: *legs
    requires:
      - cabin != 'basic_economy' || before == after
      - >-
        before == after || legs.map(leg, leg.origin)
        + [booking.flight_type == 'one_way' ? booking.destination : booking.origin]
        == [booking.origin] + legs.map(leg, leg.destination)
      - before == after || legs.exists(leg, leg.destination == booking.destination)
      - args.payment_id.startsWith('credit_card') || args.payment_id.startsWith('gift_card')

  update_reservation_baggages:
    url: http://127.0.0.1:8012/reservations/{reservation_id}/baggages
    method: POST
    description: Add checked bags.
    confirm: true
    args: {total_baggages: integer, nonfree_baggages: integer, payment_id: string}
    let:
      booking: *booking
      cabin: *cabin_now
      allowance: *allowance
      # Unless the profile has been read, any tier may apply.
      tiers: >-
        size(calls.get_user_details) > 0 ? [results.get_user_details.membership]
        : ['regular', 'silver', 'gold']
      free_bags: tiers.map(t, allowance[t][cabin] * size(booking.passengers))
    requires:
      - args.total_baggages >= booking.total_baggages
      - free_bags.exists(n, args.nonfree_baggages == math.greatest(0, args.total_baggages - n))

  update_reservation_passengers:
    url: http://127.0.0.1:8012/reservations/{reservation_id}/passengers
    method: POST
    description: Change the passengers.
    confirm: true
    args: {passengers: *passengers}
    let: {booking: *booking}
    requires: ["size(args.passengers) == size(booking.passengers)"]

  cancel_reservation:
    url: http://127.0.0.1:8012/reservations/{reservation_id}/cancel
    method: POST
    description: Cancel a whole trip.
    confirm: true
    let:
      booking: *booking
      cabin: *cabin_now
      just_booked: now - timestamp(booking.created_at + '-05:00') <= duration('24h')
      # No tool tells a flight's status. So the user is believed, and today's may have left.
      airline_cancelled: >-
        said.exists(s, s.matches('(?i)(flight|airline) (was|has|got|had)( been)? cancel'))
    requires:
      - booking.flights.all(f, timestamp(f.date + 'T00:00:00-05:00') > now)
      - just_booked || airline_cancelled || cabin == 'business' || booking.insurance == 'yes'

  send_certificate:
    url: http://127.0.0.1:8012/certificates
    method: POST
    description: Send a certificate as a gesture.
    args: {user_id: string, amount: number}
    let:
      profile: *profile
      bookings: calls.get_reservation_details.map(c, c.result)
    requires:
      - >-
        bookings.exists(b, b.insurance == 'yes' || b.cabin == 'business')
        || profile.membership != 'regular'
      - bookings.exists(b, args.amount / size(b.passengers) in [50, 100])
