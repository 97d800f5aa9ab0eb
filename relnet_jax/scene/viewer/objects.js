// The object meshes and the selection indicators, all in the camera frame.
import {
  BoxGeometry, BufferGeometry, DoubleSide, EdgesGeometry, Group, LineBasicMaterial,
  LineDashedMaterial, LineSegments, Mesh, MeshBasicMaterial, Vector3, toCreasedNormals,
} from "three";
import { computeCameraFromCube, getPose, scene } from "viewer/data.js";

const CUBE = new BoxGeometry();
const CUBE_EDGES = new EdgesGeometry(CUBE);
const CREASE_RADIANS = Math.PI / 6;
const CUBOID_OPACITY = 0.55;
const UNSELECTED_OPACITY = 0.4;
const BAR_WIDTH_M = 0.014;
const BAR_CAP_M = 0.06;
// Indicators are inside their object, so they are drawn last and without a depth test.
const INDICATOR_MATERIAL = { color: scene.foreground_color, depthTest: false, transparent: true };

export class ObjectGroup extends Group {
  constructor(meshes) {
    super();
    this.nodes = scene.objects.map((object, index) => new ObjectNode(object, meshes[index]));
    this.otherPose = new LineSegments(
      CUBE_EDGES,
      new LineDashedMaterial({ ...INDICATOR_MATERIAL, dashSize: 0.04, gapSize: 0.04 }),
    ).computeLineDistances();
    this.otherPose.matrixAutoUpdate = false;
    this.otherPose.renderOrder = 1;
    this.errorBars = new ErrorBars();
    this.add(...this.nodes, this.otherPose, this.errorBars);
  }

  applyState({ poseKind, selectedIndex }) {
    this.nodes.forEach((node, index) => {
      node.matrix.copy(computeCameraFromCube(getPose(scene.objects[index], poseKind)));
      node.setHighlight(index === selectedIndex, selectedIndex !== null && index !== selectedIndex);
    });
    const object = scene.objects[selectedIndex];
    this.otherPose.visible = Boolean(object?.unary);
    if (this.otherPose.visible) {
      this.otherPose.matrix.copy(computeCameraFromCube(poseKind === "unary" ? object : object.unary));
    }
    const pose = object && getPose(object, poseKind);
    this.errorBars.visible = Boolean(pose?.center_margin);
    if (this.errorBars.visible) this.errorBars.setBounds(pose.center, pose.center_margin);
  }

  /** Returns the index of the nearest object along a ray, or null. */
  findNearestHit(raycaster) {
    const surfaces = this.nodes.map((node) => node.surface);
    const [hit] = raycaster.intersectObjects(surfaces);
    return hit ? surfaces.indexOf(hit.object) : null;
  }
}

/** One object, normalised to the unit cube so that its matrix alone sets its pose. */
class ObjectNode extends Group {
  constructor(object, { geometry, material }) {
    super();
    this.matrixAutoUpdate = false;
    this.hasShape = Boolean(object.front_arrow);
    const unitGeometry = toCreasedNormals(geometry, CREASE_RADIANS)
      .scale(...object.size.map((extent) => 1 / (extent || 1)));
    this.surface = new Mesh(unitGeometry, material.clone());
    Object.assign(this.surface.material, { flatShading: false, transparent: true });
    this.surface.castShadow = true;
    // Shapes from data sets are often open or have inverted winding.
    if (this.hasShape) this.surface.material.side = DoubleSide;
    this.edges = new LineSegments(CUBE_EDGES, new LineBasicMaterial({ transparent: true }));
    this.color = object.color;
    this.add(this.surface, this.edges);
    if (this.hasShape) this.add(createFrontArrow(object));
  }

  setHighlight(isSelected, isFaded) {
    const opacity = (this.hasShape ? 1 : CUBOID_OPACITY) * (isFaded ? UNSELECTED_OPACITY : 1);
    Object.assign(this.surface.material, { opacity, depthWrite: this.hasShape && !isFaded });
    this.edges.material.color.set(this.color).multiplyScalar(isSelected ? 0.3 : 0.7);
    this.edges.material.opacity = isFaded ? 0.3 : isSelected || !this.hasShape ? 1 : 0.5;
  }
}

function createFrontArrow({ front_arrow, color }) {
  const corners = front_arrow.map((corner) => new Vector3(...corner));
  return new Mesh(
    new BufferGeometry().setFromPoints(corners),
    new MeshBasicMaterial({ color: color, side: DoubleSide }),
  );
}

/** Error bars along the camera's axes, and the box that they span. */
class ErrorBars extends Group {
  constructor() {
    super();
    this.renderOrder = 1;
    const barMaterial = new MeshBasicMaterial(INDICATOR_MATERIAL);
    this.box = new Mesh(CUBE, new MeshBasicMaterial({ ...INDICATOR_MATERIAL, opacity: 0.18 }));
    this.bars = [0, 1, 2].map(() => [0, 1, 2].map(() => new Mesh(CUBE, barMaterial)));
    this.add(this.box, ...this.bars.flat());
  }

  setBounds(center, margins) {
    this.position.set(...center);
    this.box.scale.set(...margins).multiplyScalar(2);
    this.bars.forEach(([bar, ...caps], axis) => {
      bar.scale.setScalar(BAR_WIDTH_M).setComponent(axis, 2 * margins[axis]);
      caps.forEach((cap, end) => {
        cap.scale.setScalar(BAR_CAP_M).setComponent(axis, BAR_WIDTH_M);
        cap.position.setComponent(axis, end ? margins[axis] : -margins[axis]);
      });
    });
  }
}
