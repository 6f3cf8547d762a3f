from tests.simulation.schedule import simulate
from tests.simulation.series import play_series

play_series(simulate)
