// The three views. Each has a `camera`, a `hint`, optional `controls`, and `fitCamera`, which
// adapts the camera to the available size in pixels and returns the size to render at.
import {
  Matrix4, OrbitControls, OrthographicCamera, PerspectiveCamera, TOUCH, Vector3,
} from "three";
import { roomFromCamera, scene } from "viewer/data.js";
import { boundingSphere, bounds, cellSizeMeters } from "viewer/room.js";

const NEAR_M = 0.05;
const FAR_M = 40 * boundingSphere.radius;
const ORBIT_FOV_RADIANS = 0.6;
// Behind the photo's camera, and far enough to its right that the camera model occludes little.
const INITIAL_ORBIT_DIRECTION = new Vector3(0.7, 0.6, 0.6).normalize();

export function createOrbitView(canvas) {
  const camera = new PerspectiveCamera(undefined, 1, NEAR_M, FAR_M);
  const target = boundingSphere.center.clone()
    .setY(bounds.min.y + (bounds.max.y - bounds.min.y) / 4);
  const distance = (0.85 * boundingSphere.radius) / Math.sin(ORBIT_FOV_RADIANS / 2);
  camera.position.copy(target).addScaledVector(INITIAL_ORBIT_DIRECTION, distance);
  const controls = new OrbitControls(camera, canvas);
  Object.assign(controls, { target, maxDistance: FAR_M / 2 }).update();
  return {
    camera,
    controls,
    hint: `Drag to rotate, right-drag to pan, scroll to zoom · ${cellSizeMeters} m grid`,
    fitCamera(width, height) {
      camera.aspect = width / height;
      // A portrait viewport needs a larger vertical field of view to contain the sides of the room.
      const halfHeight = Math.tan(ORBIT_FOV_RADIANS / 2) / Math.min(1, camera.aspect / 1.25);
      camera.fov = (Math.atan(halfHeight) * 360) / Math.PI;
      camera.updateProjectionMatrix();
      return [width, height];
    },
  };
}

export function createTopView(canvas) {
  const camera = new OrthographicCamera(-1, 1, 1, -1, 0, 4 * boundingSphere.radius);
  camera.position.copy(boundingSphere.center).y += 2 * boundingSphere.radius;
  const controls = new OrbitControls(camera, canvas);
  // A vertical view has no defined heading. Azimuth 0 puts the photo's camera at the bottom.
  const fixedHeading = { enableRotate: false, minAzimuthAngle: 0, maxAzimuthAngle: 0 };
  Object.assign(controls, { target: boundingSphere.center.clone(), ...fixedHeading }).update();
  controls.mouseButtons.LEFT = controls.mouseButtons.RIGHT;
  controls.touches.ONE = TOUCH.PAN;
  const extent = bounds.getSize(new Vector3());
  return {
    camera,
    controls,
    hint: `Drag to pan, scroll to zoom · ${cellSizeMeters} m grid`,
    fitCamera(width, height) {
      const halfPixelMeters = 0.6 * Math.max(extent.x / width, extent.z / height);
      const [right, top] = [halfPixelMeters * width, halfPixelMeters * height];
      Object.assign(camera, { left: -right, right, top, bottom: -top }).updateProjectionMatrix();
      return [width, height];
    },
  };
}

export function createPhotoView() {
  const { width, height, K: [[fx, skew, cx], [, fy, cy]] } = scene;
  const camera = new PerspectiveCamera(undefined, 1, NEAR_M, FAR_M);
  // A three.js camera has y up and looks along -z.
  camera.applyMatrix4(new Matrix4().makeScale(1, -1, -1).premultiply(roomFromCamera));
  // Clip coordinates -1 and 1 map to the photo's outer edges: pixel 0, and `width` or `height`.
  camera.projectionMatrix.set(
    (2 * fx) / width, (-2 * skew) / width, 1 - (2 * cx) / width, 0,
    0, (2 * fy) / height, (2 * cy) / height - 1, 0,
    0, 0, (FAR_M + NEAR_M) / (NEAR_M - FAR_M), (2 * FAR_M * NEAR_M) / (NEAR_M - FAR_M),
    0, 0, -1, 0,
  );
  camera.projectionMatrixInverse.copy(camera.projectionMatrix).invert();
  return {
    camera,
    hint: "",
    fitCamera(maxWidth, maxHeight) {
      const scale = Math.min(maxWidth / width, maxHeight / height);
      return [width, height].map((side) => Math.max(1, Math.round(scale * side)));
    },
  };
}
