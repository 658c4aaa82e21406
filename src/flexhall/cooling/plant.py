"""A steady-state model of a chilled-water plant, for testing advice without a real one.

Heat flows from the racks through air handlers and chillers to cooling towers. Every function is
vectorized, so one call simulates a whole log.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike

from flexhall.utils.arrays import FloatArray

# DOE-2 model of a Carrier 19XR chiller, from the EnergyPlus data set. The curves give capacity
# (CAPFT) and energy input ratio (EIRFT) against the water temperatures, and energy input ratio
# against part-load ratio (EIRFPLR).
_CHILLER_CAPACITY_KW = 1142.9
_CHILLER_COP = 6.57
_CAPFT = (0.7939538, 0.04096493, -0.001419397, -0.001639813, -0.0005220497, 0.001348786)
_EIRFT = (0.9475580, -0.01187942, 8.799326e-5, 0.0002250775, 0.0001815775, 0.0002178409)
_EIRFPLR = (0.1408822, -0.1578153, 1.014316)
_MIN_LEAVING_C = 7.22
_MAX_LEAVING_C = 12.78
_MIN_ENTERING_C = 12.78
_MAX_ENTERING_C = 26.67
_RATED_CONDENSER_RANGE_K = 5.6

_AIR_KJ_PER_M3_K = 1.2
_WATER_KJ_PER_M3_K = 4190
_PUMP_AND_FAN_EFFICIENCY = 0.7
_CONDENSER_FLOW_PER_CHILLER_M3_S = 0.055
_DESIGN_CHILLED_WATER_FLOW_M3_S = 0.09
_DESIGN_TOWER_LOAD_KW = 2600
_TOWER_CELL_COUNT = 8
_RACK_RECIRCULATION_RATIOS = (1.0, 0.8, 0.55)  # relative to the worst rack
_VALVE_BISECTION_STEP_COUNT = 12


class ChillerPerformance(NamedTuple):
    power_kw: FloatArray
    capacity_kw: FloatArray


class _CoilState(NamedTuple):
    water_m3_s: FloatArray
    supply_air_c: FloatArray


class _TowerState(NamedTuple):
    leaving_water_c: FloatArray
    power_kw: FloatArray


class _HeatRejection(NamedTuple):
    power_kw: FloatArray  # the total for the chillers, towers and condenser pumps
    overload_k: FloatArray  # the chilled water's rise above its setpoint, if chillers lack capacity


@dataclass(frozen=True)
class Plant:
    """The example plant, with the ten setpoints and two context variables of the site "plant".

    Attributes:
        air_handler_flow_m3_s: Airflow of one air handler at full speed.
        coil_ua_kw_per_k: Thermal conductance of one coil at full fan speed.
        server_rise_k: Temperature rise of the air through a server.
        recirculation_share: Share of hot air at the worst rack's inlet when airflow is ample.
        fan_pressure_pa: Pressure rise of the air handlers' fans at full speed.
        pump_head_kpa: Design head of the pumps.
        tower_size_ratio: Cooling tower capacity, relative to the design.
        chiller_power_ratio: Chiller power, relative to a new chiller's.
        meter_noise_share: Relative standard deviation of the power reading.
        sensor_noise_k: Standard deviation of the rack sensors.
    """

    air_handler_flow_m3_s: float = 9
    coil_ua_kw_per_k: float = 15
    server_rise_k: float = 12
    recirculation_share: float = 0.2
    fan_pressure_pa: float = 750
    pump_head_kpa: float = 150
    tower_size_ratio: float = 1
    chiller_power_ratio: float = 1
    meter_noise_share: float = 0.015
    sensor_noise_k: float = 0.15

    @classmethod
    def variant(cls, seed: int) -> "Plant":
        """Return a plant with each parameter changed at random by up to 15%."""
        rng = np.random.default_rng(seed)
        default = cls()
        parameters = {
            field.name: getattr(default, field.name) * rng.uniform(0.85, 1.15)
            for field in fields(cls)
        }
        return cls(**parameters)

    def fouled(self) -> "Plant":
        """Return this plant after wear: less heat transfer, more power and more recirculation."""
        return replace(
            self,
            coil_ua_kw_per_k=0.88 * self.coil_ua_kw_per_k,
            fan_pressure_pa=1.08 * self.fan_pressure_pa,
            recirculation_share=1.1 * self.recirculation_share,
            tower_size_ratio=0.9 * self.tower_size_ratio,
            chiller_power_ratio=1.06 * self.chiller_power_ratio,
        )

    def run(
        self, inputs: Mapping[str, ArrayLike], rng: np.random.Generator | None = None
    ) -> dict[str, FloatArray]:
        """Compute the steady-state readings.

        Args:
            inputs: Every setpoint and context variable by name, as scalars or equal-length arrays.
            rng: The source of measurement noise. Default: no noise.

        Returns:
            `cooling_kw`, and `rack_inlet_1_c` to `rack_inlet_3_c`.
        """
        readings = self._compute_readings(
            {name: np.asarray(value, float) for name, value in inputs.items()}
        )
        if rng is None:
            return readings
        noisy_readings = {}
        for name, value in readings.items():
            noise_std = (
                self.meter_noise_share * value if name == "cooling_kw" else self.sensor_noise_k
            )
            noisy_readings[name] = np.asarray(rng.normal(value, noise_std))
        return noisy_readings

    def _compute_readings(self, inputs: dict[str, FloatArray]) -> dict[str, FloatArray]:
        fan_speed = inputs["fan_speed_share"]
        air_m3_s = inputs["air_handlers_running"] * fan_speed * self.air_handler_flow_m3_s
        air_power_w = air_m3_s * self.fan_pressure_pa * (0.2 + 0.8 * fan_speed**2)
        fans_kw = air_power_w / _PUMP_AND_FAN_EFFICIENCY / 1e3
        heat_kw = inputs["it_load_kw"] + fans_kw
        air_kw_per_k = air_m3_s * _AIR_KJ_PER_M3_K

        water_m3_s, supply_air_c = self._solve_coils(inputs, heat_kw, air_kw_per_k)
        flow_ratio = water_m3_s / _DESIGN_CHILLED_WATER_FLOW_M3_S
        head_kpa = inputs["water_pressure_kpa"] + 0.5 * self.pump_head_kpa * flow_ratio**2
        pumps_kw = water_m3_s * head_kpa / _PUMP_AND_FAN_EFFICIENCY
        rejection = self._compute_heat_rejection(inputs, heat_kw + pumps_kw, water_m3_s)

        # Servers draw any shortfall of supply air from the hot aisle (a softplus ramp).
        surplus_air_share = air_kw_per_k * self.server_rise_k / inputs["it_load_kw"] - 1
        hot_air_share = self.recirculation_share + 0.1 * np.logaddexp(0, -surplus_air_share / 0.06)
        readings = {"cooling_kw": fans_kw + pumps_kw + rejection.power_kw}
        for rack_number, ratio in enumerate(_RACK_RECIRCULATION_RATIOS, start=1):
            mixing_k = ratio * hot_air_share * heat_kw / air_kw_per_k
            readings[f"rack_inlet_{rack_number}_c"] = supply_air_c + rejection.overload_k + mixing_k
        return readings

    def _solve_coils(
        self, inputs: dict[str, FloatArray], heat_kw: FloatArray, air_kw_per_k: FloatArray
    ) -> _CoilState:
        """Find by bisection the least water flow that holds the supply air at its setpoint.

        With the valves fully open, the supply air rises above its setpoint.
        """
        handler_count = inputs["air_handlers_running"]
        ua_kw_per_k = handler_count * self.coil_ua_kw_per_k * inputs["fan_speed_share"] ** 0.5

        def compute_supply_air_c(water_m3_s: FloatArray) -> FloatArray:
            """Apply the effectiveness-NTU method for a counterflow heat exchanger."""
            water_kw_per_k = water_m3_s * _WATER_KJ_PER_M3_K
            min_kw_per_k = np.minimum(air_kw_per_k, water_kw_per_k)
            max_kw_per_k = np.maximum(air_kw_per_k, water_kw_per_k)
            capacity_ratio = np.minimum(min_kw_per_k / max_kw_per_k, 0.999)
            decay = np.exp(-ua_kw_per_k / min_kw_per_k * (1 - capacity_ratio))
            effectiveness = (1 - decay) / (1 - capacity_ratio * decay)
            return_air_c = inputs["chilled_water_c"] + heat_kw / (effectiveness * min_kw_per_k)
            return return_air_c - heat_kw / air_kw_per_k

        max_water_m3_s = handler_count * 0.005 * np.sqrt(inputs["water_pressure_kpa"] / 160)
        water_m3_s = max_water_m3_s
        step_m3_s = max_water_m3_s
        for _ in range(_VALVE_BISECTION_STEP_COUNT):
            step_m3_s = step_m3_s / 2
            is_sufficient = compute_supply_air_c(water_m3_s - step_m3_s) <= inputs["supply_air_c"]
            water_m3_s = water_m3_s - step_m3_s * is_sufficient
        supply_air_c = np.maximum(compute_supply_air_c(water_m3_s), inputs["supply_air_c"])
        return _CoilState(water_m3_s, supply_air_c)

    def _compute_heat_rejection(
        self, inputs: dict[str, FloatArray], heat_kw: FloatArray, water_m3_s: FloatArray
    ) -> _HeatRejection:
        """Model the towers, the water-side economizer and the chillers."""
        chiller_count = inputs["chillers_running"]
        flow_share = inputs["condenser_flow_share"]
        condenser_m3_s = chiller_count * flow_share * _CONDENSER_FLOW_PER_CHILLER_M3_S
        rejected_kw = 1.15 * heat_kw  # the compressors' work adds 15%
        condenser_range_k = rejected_kw / (condenser_m3_s * _WATER_KJ_PER_M3_K)
        towers = self._solve_towers(inputs, rejected_kw)

        # The economizer precools the return water. Its switch is a logistic function because the
        # weather fluctuates around the threshold within an hour.
        economizer_share = 1 / (1 + np.exp(inputs["wet_bulb_c"] - inputs["economiser_wet_bulb_c"]))
        water_kw_per_k = water_m3_s * _WATER_KJ_PER_M3_K
        return_water_c = inputs["chilled_water_c"] + heat_kw / water_kw_per_k
        precooling_kw = 0.25 * water_kw_per_k * (return_water_c - towers.leaving_water_c)
        free_cooling_kw = economizer_share * np.clip(precooling_kw, 0, heat_kw)
        head_kpa = self.pump_head_kpa * (0.1 + 0.6 * flow_share**2) + 40 * economizer_share
        pumps_kw = condenser_m3_s * head_kpa / _PUMP_AND_FAN_EFFICIENCY

        load_kw = (heat_kw - free_cooling_kw) / chiller_count
        # The curves ignore condenser flow, so a wider range is modelled as warmer water.
        entering_c = towers.leaving_water_c + condenser_range_k - _RATED_CONDENSER_RANGE_K
        chiller = compute_chiller_performance(load_kw, inputs["chilled_water_c"], entering_c)
        chillers_kw = chiller_count * chiller.power_kw * self.chiller_power_ratio
        overload_k = np.maximum(load_kw - chiller.capacity_kw, 0) * chiller_count / water_kw_per_k
        return _HeatRejection(chillers_kw + towers.power_kw + pumps_kw, overload_k)

    def _solve_towers(self, inputs: dict[str, FloatArray], rejected_kw: FloatArray) -> _TowerState:
        """Set the fan speed, within its range, that gives the approach setpoint.

        The approach at full airflow follows YorkCalc, and is 2.3 times as large at half airflow.
        """
        design_approach_k = np.interp(inputs["wet_bulb_c"], [5, 15, 25.6], [9.4, 6.3, 3.8])
        load_ratio = rejected_kw / _DESIGN_TOWER_LOAD_KW
        min_approach_k = design_approach_k / self.tower_size_ratio * load_ratio**0.8
        cell_share = inputs["tower_cells_running"] / _TOWER_CELL_COUNT
        required_airflow_share = (min_approach_k / inputs["tower_approach_k"]) ** (1 / 1.2)
        fan_speed = np.clip(required_airflow_share / cell_share, 0.2, 1)
        return _TowerState(
            leaving_water_c=inputs["wet_bulb_c"] + min_approach_k / (cell_share * fan_speed) ** 1.2,
            power_kw=0.01 * _DESIGN_TOWER_LOAD_KW * cell_share * (0.1 + 0.9 * fan_speed**3),
        )


def compute_chiller_performance(
    load_kw: FloatArray, leaving_c: FloatArray, entering_c: FloatArray
) -> ChillerPerformance:
    """Evaluate the DOE-2 curves of one chiller.

    An optimizer would exploit extrapolated curves, so they are constant outside their fitted
    range, except that warmer condenser water costs 3% more power per kelvin.

    Args:
        load_kw: Cooling load.
        leaving_c: Temperature of the chilled water that leaves the evaporator.
        entering_c: Temperature of the water that enters the condenser.
    """
    x = np.clip(leaving_c, _MIN_LEAVING_C, _MAX_LEAVING_C)
    y = np.clip(entering_c, _MIN_ENTERING_C, _MAX_ENTERING_C)
    biquadratic_terms = np.stack(np.broadcast_arrays(1, x, x**2, y, y**2, x * y), axis=-1)
    capacity_kw = _CHILLER_CAPACITY_KW * biquadratic_terms @ _CAPFT
    full_load_power_kw = capacity_kw / _CHILLER_COP * (biquadratic_terms @ _EIRFT)
    power_kw = full_load_power_kw * polyval(load_kw / capacity_kw, _EIRFPLR)
    penalty_factor = 1 + 0.03 * np.maximum(entering_c - _MAX_ENTERING_C, 0)
    return ChillerPerformance(power_kw * penalty_factor, capacity_kw)
