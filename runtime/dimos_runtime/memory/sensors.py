"""Sensor messages, with DimOS's attribute names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimos_runtime.memory.geometry import ORIGIN, STILL, Quaternion, Vector3


class ImageFormat(StrEnum):
    """The channels of an image. `DEPTH` is in metres, and `DEPTH16` in millimetres."""

    RGB = "RGB"
    BGR = "BGR"
    RGBA = "RGBA"
    BGRA = "BGRA"
    GRAY = "GRAY"
    GRAY16 = "GRAY16"
    DEPTH = "DEPTH"
    DEPTH16 = "DEPTH16"


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels in a `format`. `as_numpy` gives `data`; `height`, `width`, `channels`, `shape` and `dtype` describe it."""

    data: NDArray[Any]
    """HxW or HxWxC, top row first."""
    format: ImageFormat = ImageFormat.RGB
    frame_id: str = ""
    ts: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", ImageFormat(self.format))

    @property
    def height(self) -> int:
        return int(self.data.shape[0])

    @property
    def width(self) -> int:
        return int(self.data.shape[1])

    @property
    def channels(self) -> int:
        return 1 if self.data.ndim == 2 else int(self.data.shape[2])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def as_numpy(self) -> NDArray[Any]:
        return self.data

    def to_rgb(self) -> "Image":
        """Three channels, red first. A depth image is returned as it is."""
        if self.format in (ImageFormat.DEPTH, ImageFormat.DEPTH16):
            return self
        if self.data.ndim == 2:
            gray = (self.data >> 8).astype(np.uint8) if self.dtype == np.uint16 else self.data
            pixels = np.stack([gray] * 3, axis=-1)
        else:
            pixels = self.data[..., 2::-1] if self.format.startswith("BGR") else self.data[..., :3]
        return replace(self, data=np.ascontiguousarray(pixels), format=ImageFormat.RGB)

    def __repr__(self) -> str:
        return f"<Image {self.width}x{self.height} {self.format} {self.dtype}, ts={self.ts}>"

    def _repr_png_(self) -> bytes | None:
        # A world's Python need not have Pillow, and never displays an image.
        from dimos_runtime.wire.png import encode_png

        pixels = self.to_rgb().data
        return encode_png(pixels) if pixels.dtype == np.uint8 else None


@dataclass(frozen=True, eq=False)
class PointCloud2:
    """Points, with any `intensities`. `points` gives them as float64; `points_f32` and `intensities_f32` as float32."""

    positions: NDArray[np.floating[Any]]
    """Nx3, in metres, in `frame_id`. They are stored as float32."""
    frame_id: str = "world"
    ts: float = 0.0
    colors: NDArray[np.floating[Any]] | None = None
    """Nx3, from 0 to 1."""
    intensities: NDArray[np.floating[Any]] | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def points(self) -> NDArray[np.float64]:
        return np.asarray(self.positions, dtype=np.float64)

    def points_f32(self) -> NDArray[np.float32]:
        return np.asarray(self.positions, dtype=np.float32)

    def intensities_f32(self) -> NDArray[np.float32] | None:
        return None if self.intensities is None else np.asarray(self.intensities, dtype=np.float32)

    def as_numpy(self) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
        """The points, and their colours if they have any."""
        return self.points(), None if self.colors is None else np.asarray(self.colors, dtype=np.float64)

    def __repr__(self) -> str:
        return f"<PointCloud2 of {len(self)} points in {self.frame_id!r}, ts={self.ts}>"


@dataclass(frozen=True)
class JointState:
    """By joint: its `name`, `position` (radians or metres), `velocity` (the same a second) and `effort` (N m or N)."""

    name: Sequence[str] = ()
    position: Sequence[float] = ()
    velocity: Sequence[float] = ()
    effort: Sequence[float] = ()
    frame_id: str = ""
    ts: float = 0.0


@dataclass(frozen=True)
class CameraInfo:
    """A camera's calibration, as in ROS, for an image of `height` by `width` pixels.

    `K` (intrinsics), `R` (rectification) and `P` (projection) are row-major: 9, 9 and 12 numbers, which `get_K_matrix`,
    `get_R_matrix` and `get_P_matrix` shape. `D`, or `get_D_coeffs`, holds the coefficients of `distortion_model`.
    `binning_x` and `binning_y` are sensor pixels to an image pixel. `roi_x_offset`, `roi_y_offset`, `roi_height` and
    `roi_width` give the sensor's window, and `roi_do_rectify` says whether to rectify it.
    """

    height: int = 0
    width: int = 0
    distortion_model: str = ""
    D: Sequence[float] = ()
    K: Sequence[float] = (0.0,) * 9
    R: Sequence[float] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
    P: Sequence[float] = (0.0,) * 12
    binning_x: int = 0
    binning_y: int = 0
    roi_x_offset: int = 0
    roi_y_offset: int = 0
    roi_height: int = 0
    roi_width: int = 0
    roi_do_rectify: bool = False
    frame_id: str = ""
    ts: float = 0.0

    def get_K_matrix(self) -> NDArray[np.float64]:
        return np.array(self.K, dtype=np.float64).reshape(3, 3)

    def get_R_matrix(self) -> NDArray[np.float64]:
        return np.array(self.R, dtype=np.float64).reshape(3, 3)

    def get_P_matrix(self) -> NDArray[np.float64]:
        return np.array(self.P, dtype=np.float64).reshape(3, 4)

    def get_D_coeffs(self) -> NDArray[np.float64]:
        return np.array(self.D, dtype=np.float64)


@dataclass(frozen=True)
class Imu:
    """An inertial reading: `orientation`, `angular_velocity` (rad/s) and `linear_acceleration` (m/s^2).

    `orientation_covariance`, `angular_velocity_covariance` and `linear_acceleration_covariance` are 3x3, row-major.
    """

    orientation: Quaternion = ORIGIN.orientation
    orientation_covariance: Sequence[float] = (0.0,) * 9
    angular_velocity: Vector3 = STILL.angular
    angular_velocity_covariance: Sequence[float] = (0.0,) * 9
    linear_acceleration: Vector3 = STILL.linear
    linear_acceleration_covariance: Sequence[float] = (0.0,) * 9
    frame_id: str = ""
    ts: float = 0.0
