// The scene's bounds, the lights, the floor and a model of the photo's camera.
import {
  Box3, BufferGeometry, DirectionalLight, DoubleSide, GridHelper, Group, HemisphereLight,
  LineBasicMaterial, LineSegments, Matrix3, Mesh, MeshBasicMaterial, PlaneGeometry,
  SRGBColorSpace, ShadowMaterial, Sphere, Texture, Vector3,
} from "three";
import { computeCameraFromCube, photo, roomFromCamera, scene } from "viewer/data.js";

const MIN_DEPTH_M = 3;
const MAX_GRID_CELLS = 60;
const PHOTO_DIAGONAL_M = 0.65;
// Slightly below zero, to avoid z-fighting with the objects' bases and front arrows.
const FLOOR_HEIGHT_M = -0.005;

/** Contains the camera and both kinds of pose, so that switching poses never moves the view. */
export const bounds = computeBounds();
export const boundingSphere = bounds.getBoundingSphere(new Sphere());
const floorExtent = Math.max(bounds.max.x - bounds.min.x, bounds.max.z - bounds.min.z);
export const cellSizeMeters = 10 ** Math.max(0, Math.ceil(Math.log10(floorExtent / MAX_GRID_CELLS)));

function computeBounds() {
  const camera = new Vector3().setFromMatrixPosition(roomFromCamera);
  const box = new Box3().setFromPoints([camera, new Vector3(0, 0, -MIN_DEPTH_M)]);
  for (const pose of scene.objects.flatMap((object) => [object, object.unary ?? object])) {
    const cube = new Box3().setFromCenterAndSize(new Vector3(), new Vector3(1, 1, 1));
    box.union(cube.applyMatrix4(computeCameraFromCube(pose).premultiply(roomFromCamera)));
  }
  return box;
}

export function createLights() {
  const sun = new DirectionalLight("white", 1.7);
  const { center, radius } = boundingSphere;
  sun.position.set(...scene.light_direction).multiplyScalar(2 * radius).add(center);
  sun.target.position.copy(center);
  sun.castShadow = true;
  sun.shadow.mapSize.setScalar(2048);
  sun.shadow.radius = 3;
  Object.assign(sun.shadow.camera, {
    left: -radius, right: radius, top: radius, bottom: -radius, far: 4 * radius,
  });
  return new Group().add(new HemisphereLight("white", "#707784", 1.7), sun, sun.target);
}

export function createFloor() {
  const cellCount = 2 * Math.ceil(floorExtent / cellSizeMeters / 2) + 2;
  const side = cellCount * cellSizeMeters;
  const grid = new GridHelper(side, cellCount, "#c3cbd7", "#c3cbd7");
  grid.material.depthWrite = false;
  const shadows = new Mesh(
    new PlaneGeometry(side, side).rotateX(-Math.PI / 2),
    new ShadowMaterial({ color: scene.foreground_color, opacity: 0.14, depthWrite: false }),
  );
  shadows.receiveShadow = true;
  const group = new Group().add(grid, shadows);
  // The floor is drawn first and writes no depth, so it does not occlude objects below it.
  group.renderOrder = -1;
  group.position.copy(boundingSphere.center)
    .divideScalar(cellSizeMeters).round().multiplyScalar(cellSizeMeters);
  group.position.y = FLOOR_HEIGHT_M;
  return group;
}

/** Returns the camera's frustum with the photo as its base, in the camera frame. */
export function createCameraModel() {
  const { width, height, K } = scene;
  const rayFromPixel = new Matrix3().set(...K.flat()).invert();
  // In the order of a PlaneGeometry's corners.
  const corners = [[0, 0], [width, 0], [0, height], [width, height]]
    .map(([x, y]) => new Vector3(x, y, 1).applyMatrix3(rayFromPixel));
  const depth = Math.min(1, PHOTO_DIAGONAL_M / corners[0].distanceTo(corners[3]));
  for (const corner of corners) corner.multiplyScalar(depth);

  const map = Object.assign(new Texture(photo), { colorSpace: SRGBColorSpace, needsUpdate: true });
  const base = new Mesh(
    new PlaneGeometry().setFromPoints(corners),
    new MeshBasicMaterial({ map, side: DoubleSide }),
  );
  const rays = corners.flatMap((corner) => [new Vector3(), corner]);
  const outline = [0, 1, 1, 3, 3, 2, 2, 0].map((index) => corners[index]);
  const lines = new LineSegments(
    new BufferGeometry().setFromPoints([...rays, ...outline]),
    new LineBasicMaterial({ color: scene.foreground_color }),
  );
  return new Group().add(base, lines);
}
